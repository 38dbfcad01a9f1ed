"""The `firesteel` command. Each subcommand imports what it needs, so that none waits for the others' modules."""

import argparse
import os
import sys
import textwrap
from collections.abc import Callable
from functools import partial
from types import ModuleType

import firesteel
from firesteel import launch

# spark-submit's flags, and the settings that they stand for.
_FLAGS = {
    "--master": ("spark.master", "URL", "local, local[N], local[*] (the default) or local-cluster[N,cores,MB]"),
    "--name": ("spark.app.name", "NAME", "the application's name"),
    "--driver-memory": ("spark.driver.memory", "SIZE", "memory for a local master, such as 4g"),
    "--executor-memory": ("spark.executor.memory", "SIZE", "memory for each executor of a cluster"),
    "--py-files": ("spark.submit.pyFiles", "PATHS", "modules and zip files to make importable, separated by commas"),
    "--files": ("spark.files", "PATHS", "files for SparkFiles.get"),
    "--archives": ("spark.archives", "PATHS", "zip or tar files to unpack for SparkFiles.get"),
    "--jars": ("spark.jars", "", argparse.SUPPRESS),
    "--packages": ("spark.jars.packages", "", argparse.SUPPRESS),
    "--repositories": ("spark.jars.repositories", "", argparse.SUPPRESS),
    "--driver-java-options": ("spark.driver.extraJavaOptions", "", argparse.SUPPRESS),
    "--driver-class-path": ("spark.driver.extraClassPath", "", argparse.SUPPRESS),
    "--driver-library-path": ("spark.driver.extraLibraryPath", "", argparse.SUPPRESS),
}


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value


def _port(text: str) -> str:
    if not (text.isdecimal() and int(text) < 1 << 16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port number")
    return text


def _format(prog: str) -> argparse.HelpFormatter:
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=30)


def _examples(text: str) -> str:
    return "examples:" + textwrap.indent(textwrap.dedent(text).rstrip(), "  ")


def _parser() -> argparse.ArgumentParser:
    examples = """
        firesteel submit job.py input.csv
        firesteel shell
        firesteel sql -e "SELECT count(*) FROM 'flights.csv'"
        firesteel history /tmp/spark-events
        firesteel sql --help
    """
    parser = argparse.ArgumentParser(
        "firesteel", None, firesteel.__doc__, _examples(examples), formatter_class=_format, allow_abbrev=False
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")

    def command(run: Callable[..., int], name: str, summary: str, examples: str) -> argparse.ArgumentParser:
        """`run` is called with the subcommand's parser and the arguments, and returns the exit status."""
        own = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=_examples(examples),
            formatter_class=_format,
            allow_abbrev=False,
        )
        own.set_defaults(run=partial(run, own))
        return own

    examples = """
        firesteel submit job.py input.csv
        firesteel submit --master 'local[4]' --conf spark.sql.shuffle.partitions=8 job.py
        firesteel submit --master 'local-cluster[2,1,1024]' --py-files helpers.zip job.py
    """
    submit = command(_submit, "submit", "run a PySpark script", examples)
    submit.usage = "%(prog)s [FLAGS] script.py [ARGS]"
    _add_application_flags(submit)
    # One positional, so that argparse leaves a `--` among the script's arguments alone.
    submit.add_argument("program", nargs=argparse.REMAINDER, metavar="FILE", help="the script, then its arguments")

    examples = """
        firesteel shell
        firesteel shell --master 'local-cluster[2,1,1024]' --py-files helpers.py
        echo 'print(spark.range(10).count())' | firesteel shell
    """
    shell = command(_shell, "shell", "start a Python shell with `spark` and `sc` ready", examples)
    shell.usage = "%(prog)s [FLAGS]"
    _add_application_flags(shell)

    examples = """
        firesteel sql
        firesteel sql -e "SELECT origin, count(*) FROM 'flights.csv' GROUP BY origin"
        firesteel sql --database sales -d year=2026 -f report.sql > report.tsv
        echo 'SHOW TABLES' | firesteel sql
    """
    sql = command(_sql, "sql", "run SQL from a prompt, a file or an argument", examples)
    sql.usage = "%(prog)s [-e SQL | -f FILE] [FLAGS]"
    _add_sql_flags(sql)
    _add_application_flags(sql)

    examples = """
        firesteel submit --conf spark.eventLog.enabled=true --conf spark.eventLog.dir=logs job.py
        firesteel history logs
        firesteel history s3a://bucket/logs --port 8080 --conf spark.hadoop.fs.s3a.endpoint.region=eu-west-1
    """
    history = command(_history, "history", "show the web UI of applications from their event logs", examples)
    history.add_argument("logs", nargs="?", metavar="DIR", help="their spark.eventLog.dir (/tmp/spark-events)")
    history.add_argument("--port", type=_port, metavar="PORT", help="the first port to try (18080)")
    _add_settings(history, "-c", "--conf", help="a setting")

    examples = """
        eval "$(firesteel completions bash)"    # in ~/.bashrc
        eval "$(firesteel completions zsh)"     # in ~/.zshrc, after compinit
        firesteel completions fish | source     # in ~/.config/fish/config.fish
    """
    completions = command(_completions, "completions", "print a script that completes this command on Tab", examples)
    completions.add_argument("shell", choices=["bash", "zsh", "fish"], help="the shell that is to run the script")

    # With no `help`, it is not listed.
    executor = commands.add_parser("executor", description="Serve a driver, which is what starts this command.")
    executor.set_defaults(run=_serve_as_executor)
    return parser


def _add_application_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("application")
    for flag, (key, metavar, text) in _FLAGS.items():
        flags.add_argument(flag, dest=key, metavar=metavar, help=text)
    _add_settings(flags, "-c", "--conf", help="a setting")


def _add_sql_flags(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("-e", dest="text", metavar="SQL", help="run these statements and exit")
    source.add_argument("-f", dest="file", metavar="FILE", help="run the statements of this file and exit")
    parser.add_argument("-i", dest="first", action="append", default=[], metavar="FILE", help="run this file first")
    parser.add_argument("--database", metavar="NAME", help="the database to use")
    _add_settings(parser, "-d", "--define", "--hivevar", help="a value for ${KEY} in the statements")
    _add_settings(parser, "--hiveconf", help="a setting, such as spark.sql.cli.print.header=true")
    parser.add_argument("-S", "--silent", action="store_true", help="print only results and errors")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each statement before it runs")
    parser.add_argument("-H", action="help", help=argparse.SUPPRESS)


def _add_settings(flags: argparse._ActionsContainer, *names: str, help: str) -> None:
    flags.add_argument(*names, action="append", default=[], type=_setting, metavar="KEY=VALUE", help=help)


def main() -> int:
    if sys.argv[1:2] in (["submit"], ["shell"]) and "PYTHONHASHSEED" not in os.environ:
        # As under spark-submit, strings hash alike in driver and workers, and sets keep their order between runs.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.version:
        from firesteel._native import __version__

        print(f"firesteel {__version__}")
        return 0
    if not arguments.command:
        parser.print_help(sys.stderr)
        return 2
    status: int = arguments.run(arguments)
    return status


def _configure(arguments: argparse.Namespace, name: str) -> None:
    flags = {key: value for key, _, _ in _FLAGS.values() if (value := getattr(arguments, key)) is not None}
    launch.settings.update({"spark.app.name": name, **dict(arguments.conf), **flags})
    firesteel.activate()


def _configure_shell(arguments: argparse.Namespace, name: str) -> None:
    launch.settings["spark.firesteel.ui.printAddress"] = str(sys.stderr.isatty()).lower()
    _configure(arguments, name)


def _new_main(folder: str) -> ModuleType:
    """An empty `__main__`, which can import from `folder` and from the modules that the flags name."""
    sys.path[: 0 if sys.flags.safe_path else 1] = [folder]
    for module in filter(None, launch.settings.get("spark.submit.pyFiles", "").split(",")):
        sys.path.insert(1, os.path.abspath(os.path.dirname(module) if module.endswith(".py") else module))
    program = sys.modules["__main__"] = ModuleType("__main__")
    return program


def _read(parser: argparse.ArgumentParser, path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        parser.error(f"cannot read {path}: {error.strerror}")


def _submit(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    """Run a script in this process, as `python script.py` would."""
    if not arguments.program:
        parser.error("name a script to run, as in: firesteel submit job.py")
    name = arguments.program[0]
    if name.endswith((".jar", ".R")):
        parser.error(f"{name} is not a Python script, and Firesteel has no JVM to run it")
    source, path = _read(parser, name), os.path.abspath(name)
    _configure(arguments, os.path.basename(name))
    script = _new_main(os.path.dirname(os.path.realpath(path)))
    script.__file__, sys.argv = path, arguments.program
    try:
        exec(compile(source, path, "exec"), vars(script))
    except (Exception, KeyboardInterrupt) as error:
        from firesteel.errors import report

        report(error)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _shell(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    _configure_shell(arguments, "PySparkShell")
    from firesteel.shells import python

    sys.argv = [""]
    return python.main(vars(_new_main("")))


def _sql(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    _configure_shell(arguments, "SparkSQL")
    from firesteel.shells import sql

    return sql.main(arguments)


def _history(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    import signal

    from firesteel import _native

    # The server has nothing to finish, and may be in the middle of a long read.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    flags = {"spark.history.fs.logDirectory": arguments.logs, "spark.history.ui.port": arguments.port}
    try:
        server = _native.HistoryServer(dict(arguments.conf) | {key: v for key, v in flags.items() if v is not None})
    except Exception as error:
        print(f"firesteel history: {error}", file=sys.stderr)
        return 1
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    print(f"The history server is at {server.url}", flush=True)
    while True:
        signal.pause()


def _completions(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    from firesteel import completions

    print(getattr(completions, arguments.shell)(_parser()))
    return 0


def _serve_as_executor(arguments: argparse.Namespace) -> int:
    from firesteel import _native

    try:
        _native.run_executor(launch.WORKER)
    except Exception as error:
        print(f"firesteel executor: {error}", file=sys.stderr)
        return 1
    # Tasks may still be running, and nothing needs them.
    os._exit(0)
