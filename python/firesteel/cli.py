"""The `firesteel` command."""

import argparse
import os
import sys
from types import ModuleType

import firesteel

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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="firesteel", description=firesteel.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    submit = commands.add_parser(
        "submit",
        help="run a PySpark script",
        epilog="example: firesteel submit --master 'local[4]' --conf spark.sql.shuffle.partitions=8 job.py input.csv",
        allow_abbrev=False,
    )
    for flag, (key, metavar, text) in _FLAGS.items():
        submit.add_argument(flag, dest=key, metavar=metavar, help=text)
    submit.add_argument(
        "--conf", "-c", action="append", default=[], type=_setting, metavar="KEY=VALUE", help="a setting"
    )
    # One positional, so that argparse leaves a `--` among the script's arguments alone.
    submit.add_argument("program", nargs=argparse.REMAINDER, metavar="script.py [ARGS]")
    commands.add_parser("executor", help="serve a driver, which is what starts it")
    return parser


def main() -> int:
    if sys.argv[1:2] == ["submit"] and "PYTHONHASHSEED" not in os.environ:
        # As under spark-submit, strings hash alike in driver and workers, and sets keep their order between runs.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.version:
        from firesteel._native import __version__

        print(f"firesteel {__version__}")
        return 0
    if arguments.command == "executor":
        return _serve_as_executor()
    if arguments.command != "submit" or not arguments.program:
        parser.error("name a script to run, as in: firesteel submit job.py")
    script = arguments.program[0]
    if script.endswith((".jar", ".R")):
        parser.error(f"{script} is not a Python script, and Firesteel has no JVM to run it")
    try:
        with open(script, "rb") as file:
            source = file.read()
    except OSError as error:
        parser.error(f"cannot read {script}: {error.strerror}")
    flags = {key: value for key, _, _ in _FLAGS.values() if (value := getattr(arguments, key)) is not None}
    return _submit(
        source, arguments.program, {"spark.app.name": os.path.basename(script), **dict(arguments.conf), **flags}
    )


def _serve_as_executor() -> int:
    from firesteel import _native, launch

    try:
        _native.run_executor(launch.WORKER)
    except Exception as error:
        print(f"firesteel executor: {error}", file=sys.stderr)
        return 1
    # Tasks may still be running, and nothing needs them.
    os._exit(0)


def _submit(source: bytes, argv: list[str], settings: dict[str, str]) -> int:
    """Run a script in this process, as `python script.py` would."""
    from firesteel import launch

    launch.settings.update(settings)
    firesteel.activate()
    path = os.path.abspath(argv[0])
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__, sys.argv = path, argv
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(path))]
    for module in filter(None, settings.get("spark.submit.pyFiles", "").split(",")):
        sys.path.insert(1, os.path.abspath(os.path.dirname(module) if module.endswith(".py") else module))
    try:
        exec(compile(source, path, "exec"), vars(script))
    except (Exception, KeyboardInterrupt) as error:
        from firesteel.errors import report

        report(error)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
