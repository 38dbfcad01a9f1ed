"""Runs the command as a user does: on a terminal, or between pipes."""

import os
import re
import subprocess
from pathlib import Path

import pexpect
from conftest import FIRESTEEL
from processes import eventually


def piped(*arguments, input=""):
    return subprocess.run([FIRESTEEL, *arguments], input=input, capture_output=True, text=True, timeout=120)


def status(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


class Terminal(pexpect.spawn):
    def __init__(self, prompt, *command, **variables):
        variables = os.environ | {"TERM": "xterm", "INPUTRC": os.devnull, "LC_ALL": "C.UTF-8"} | variables
        super().__init__(command[0], list(command[1:]), 60, env=variables, encoding="utf-8", dimensions=(50, 100))
        self.prompt, self.delaybeforesend = prompt, None
        self.banner = self.answer()

    def answer(self):
        """What appears before the next prompt, without the line editor's codes and the progress bar."""
        self.expect(self.prompt)
        text = re.sub(r"\x1b\[\?2004[hl]\r?", "", self.before).replace("\r\n", "\n")
        return re.sub(r"(?m)^.*\r(\x1b\[\d?K)?", "", text)

    def enter(self, keys):
        """The answer to a line, without its echo."""
        self.send(keys + "\r")
        self.expect_exact("\x1b[?2004l")
        return self.answer()

    def paste(self, text):
        return self.enter(f"\x1b[200~{text}\x1b[201~")

    def press(self, control):
        # Python misses a signal that comes between its prompt and its wait for a key.
        eventually(lambda: status(self.pid)[0] == "S")
        self.sendcontrol(control)
        return self.answer()

    def leave(self):
        self.sendeof()
        return self.ending()

    def ending(self):
        self.expect(pexpect.EOF)
        self.close()
        return self.exitstatus
