"""Scripts that make bash, zsh and fish complete the command, written from its parser."""

import argparse
from collections.abc import Iterator
from shlex import quote

# The metavars of the arguments that are completed from the file system.
_PATHS = {"FILE": "files", "PATHS": "files", "DIR": "folders"}


def _commands(parser: argparse.ArgumentParser) -> Iterator[tuple[str, str, list[argparse.Action]]]:
    """The name, summary and listed arguments of each listed subcommand."""
    [commands] = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    for listed in commands._choices_actions:
        actions = commands.choices[listed.dest]._actions
        yield listed.dest, listed.help or "", [action for action in actions if action.help != argparse.SUPPRESS]


def _flags(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [action for action in parser._actions if action.option_strings]


def _names(actions: list[argparse.Action]) -> list[str]:
    return [name for action in actions for name in action.option_strings]


def _values(action: argparse.Action, **forms: str) -> str:
    """How a shell is told what the action takes, given its forms for `choices`, `files`, `folders` and `other`."""
    if action.choices:
        return forms["choices"].format(" ".join(action.choices))
    return forms[_PATHS.get(str(action.metavar), "other")]


def bash(parser: argparse.ArgumentParser) -> str:
    def values(action: argparse.Action) -> str:
        return _values(action, choices="offer=(-W '{}')", files="offer=(-f)", folders="offer=(-d)", other="")

    first = [*(name for name, _, _ in _commands(parser)), *_names(_flags(parser))]
    cases = []
    for name, _, actions in _commands(parser):
        for action in actions:
            if action.option_strings and action.nargs != 0:
                cases.append(f"{'|'.join(f'{name}:{flag}:*' for flag in action.option_strings)}) {values(action)};;")
        flags = f"offer=(-W '{' '.join(_names(actions))}')"
        positional = next((values(action) for action in actions if not action.option_strings), flags)
        cases += [f"{name}:*:-*) {flags};;", f"{name}:*) {positional};;"]
    indented = "\n        ".join(cases)
    return f"""_firesteel() {{
    local word=$2 before=$3 offer=()
    # Bash splits --flag=value in three.
    [[ $before == = ]] && before=${{COMP_WORDS[COMP_CWORD-2]}}
    ((COMP_CWORD == 1)) && offer=(-W '{" ".join(first)}') || case ${{COMP_WORDS[1]}}:$before:$word in
        {indented}
    esac
    COMPREPLY=()
    [[ $offer == -[fd] ]] && compopt -o filenames
    [[ $offer ]] && while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen "${{offer[@]}}" -- "$word")
}}
complete -F _firesteel firesteel"""


def zsh(parser: argparse.ArgumentParser) -> str:
    def specs(actions: list[argparse.Action]) -> Iterator[str]:
        for action in actions:
            values = _values(action, choices="({})", files="_files", folders="_files -/", other=" ")
            value = "" if action.nargs == 0 else f":{action.metavar or action.dest}:{values}"
            text = (action.help or "").translate({ord(special): f"\\{special}" for special in "[]:$`"})
            repeated = "*" if isinstance(action.default, list) or action.nargs == argparse.REMAINDER else ""
            for flag in [f"{flag}[{text}]" for flag in action.option_strings] or [""]:
                yield quote(repeated + flag + value)

    first = [f"{name}:{summary}" for name, summary, _ in _commands(parser)]
    first += [f"{flag}:{action.help}" for action in _flags(parser) for flag in action.option_strings]
    separator = " \\\n            "
    cases = (f"{name}) _arguments {separator.join(specs(actions))};;" for name, _, actions in _commands(parser))
    indented = "\n        ".join(cases)
    return f"""_firesteel() {{
    local commands=({" ".join(map(quote, first))})
    ((CURRENT == 2)) && {{ _describe command commands; return }}
    shift words; ((CURRENT--))
    case $words[1] in
        {indented}
    esac
}}
compdef _firesteel firesteel"""


def fish(parser: argparse.ArgumentParser) -> str:
    def line(condition: str, action: argparse.Action) -> str:
        words = [f"-l {flag[2:]}" if flag.startswith("--") else f"-s {flag[1:]}" for flag in action.option_strings]
        if action.nargs != 0:
            words += ["-r"] if words else []
            words += [
                _values(
                    action,
                    choices="-f -a '{}'",
                    files="-F",
                    folders="-f -a '(__fish_complete_directories)'",
                    other="-f",
                )
            ]
        return f"complete -c firesteel -n {quote(condition)} {' '.join(words)} -d {quote(action.help or '')}"

    lines = ["complete -c firesteel -f", *(line("__fish_use_subcommand", action) for action in _flags(parser))]
    for name, summary, actions in _commands(parser):
        lines.append(f"complete -c firesteel -n __fish_use_subcommand -a {name} -d {quote(summary)}")
        lines += (line(f"__fish_seen_subcommand_from {name}", action) for action in actions)
    return "\n".join(lines)
