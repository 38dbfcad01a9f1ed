"""What both shells need of a terminal: a prompt with completion and history, and text that is safe to show."""

import glob
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from firesteel.core.context import SparkContext

# Takes the statement's text on each side of the cursor. Returns the end of the first, and what may replace that.
Completer = Callable[[str, str], tuple[str, list[str]]]

_HISTORY_LENGTH = 1000
# Those after the control codes reorder text or break its lines.
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, keep: str = "") -> str:
    """The text with its control characters spelt out, but for those in `keep`."""
    return _CONTROLS.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def say(text: str) -> None:
    """For everything but results."""
    print(printable(text, keep="\n\t"), file=sys.stderr)


def say_interrupted(text: str) -> None:
    """A job takes a moment to end, and its bar must not outlast it on the screen."""
    _hide_progress(True)
    say("\n" + text)


def _hide_progress(is_hidden: bool) -> None:
    if context := SparkContext._active_spark_context:
        context._native.hide_progress(is_hidden)


def paths(start: str, quote: str) -> list[str]:
    """The ways to go on with a path in quotes."""
    whole = os.path.expanduser(start)
    found = glob.glob(glob.escape(whole) + "*")
    return [start + path[len(whole) :] + ("/" if os.path.isdir(path) else quote) for path in found]


def end_quietly() -> int:
    """After a write to a closed pipe. Returns the status of a program that SIGPIPE has ended."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141


class Prompt:
    """Reads statements of any number of lines. Each is one entry of the history."""

    def __init__(self, name: str, complete: Completer) -> None:
        # Python looks at standard output to decide whether `input` edits lines, and prompts there if it does not.
        self._edits = sys.stdout.isatty()
        self._complete, self._text, self._latest = complete, "", ""
        self._matches: list[str] = []
        state = os.environ.get("XDG_STATE_HOME", "")
        state = state if os.path.isabs(state) else os.path.expanduser("~/.local/state")
        self._history = os.path.join(state, "firesteel", f"{name}_history.jsonl")
        if self._edits:
            self._start_editing()

    def _start_editing(self) -> None:
        import readline

        is_libedit = "libedit" in (readline.__doc__ or "")
        # With bracketed paste, a blank line or a tab in pasted text is only text.
        for setting in ["bind ^I rl_complete"] if is_libedit else ["tab: complete", "set enable-bracketed-paste on"]:
            readline.parse_and_bind(setting)
        # With quotes among these, it would close a string after a folder's name.
        readline.set_completer_delims(" \t\n.,;:/\\()[]{}<>=+-*%&|^~!@")
        readline.set_auto_history(False)
        with suppress(OSError), self._open_history() as file:
            file.seek(0)
            lines = file.readlines()
            for line in lines[-_HISTORY_LENGTH:]:
                with suppress(ValueError, TypeError):
                    readline.add_history(json.loads(line))
            if len(lines) > 2 * _HISTORY_LENGTH:
                file.truncate(0)
                file.writelines(lines[-_HISTORY_LENGTH:])

    def _open_history(self) -> TextIO:
        os.makedirs(os.path.dirname(self._history), 0o700, exist_ok=True)
        return open(self._history, "a+", errors="replace", opener=lambda path, flags: os.open(path, flags, 0o600))

    def _match(self, word: str, index: int) -> str | None:
        import readline

        if index == 0:
            line, cursor = readline.get_line_buffer(), readline.get_endidx()
            before = self._text + line[:cursor]
            is_indenting = not before.rpartition("\n")[2].strip()
            typed, matches = ("", ["    "]) if is_indenting else self._complete(before, line[cursor:])
            kept, start = before.removesuffix(typed), len(before) - len(word)
            self._matches = [(kept + match)[start:] for match in matches if match == printable(match)]
        return self._matches[index] if index < len(self._matches) else None

    def read(self, first: str, later: str, is_complete: Callable[[str], bool]) -> str | None:
        """Returns None at Ctrl-D, and nothing at Ctrl-C."""
        self._text = ""
        # Another thread may have a job running.
        _hide_progress(True)
        try:
            while not self._text or not is_complete(self._text):
                self._text += self._read_line(later if self._text else first) + "\n"
            return self._text
        except (KeyboardInterrupt, EOFError) as key:
            say("")
            return None if isinstance(key, EOFError) else ""
        finally:
            _hide_progress(False)
            self._remember(self._text.rstrip())

    def _read_line(self, prompt: str) -> str:
        if not self._edits:
            print(prompt, end="", file=sys.stderr, flush=True)
            return input()
        import readline

        # A debugger, for one, installs its own.
        readline.set_completer(self._match)
        return input(prompt)

    def _remember(self, entry: str) -> None:
        if entry and entry != self._latest and self._edits:
            import readline

            self._latest = entry
            # A shell works without its history, as where the home folder is read-only.
            with suppress(OSError, ValueError):
                readline.add_history(entry)
                with self._open_history() as file:
                    print(json.dumps(entry), file=file)
