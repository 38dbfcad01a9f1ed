"""What Tab offers in `firesteel sql`. Every word comes from the engine."""

import re
import sys
from collections.abc import Iterator

from firesteel._native import Console, SqlError, sql_tokens
from firesteel.shells.terminal import paths

_BEFORE_TABLE = {"FROM", "JOIN", "TABLE", "VIEW", "INTO", "DESC", "DESCRIBE"}
_BEFORE_DATABASE = {"USE", "DATABASE", "SCHEMA"}
_AFTER_TABLES = {"(", ";", "ON", "USING", "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "SORT", "SELECT", "LATERAL"}
# When a statement names no table yet, the columns of this many are offered.
_TABLES_TO_GUESS = 20


class Words:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._answers: dict[str, list[str]] = {}
        self._recent: dict[str, str] = {}

    def note(self, text: str) -> None:
        """These statements are about to run, and may change any name."""
        self._answers.clear()
        self._recent = dict(_relations(text)) or self._recent

    def complete(self, before: str, after: str) -> tuple[str, list[str]]:
        *earlier, last = ["", "", *sql_tokens(before)]
        if last[:1] in ("'", '"', "`") and last.count(last[0]) == 1:
            if last[0] == "`" and earlier[-1] != ".":
                return last, [
                    _quoted(name) for name in self._columns(before + "`" + after) if name.startswith(last[1:])
                ]
            return last[1:], [path if path.endswith("/") else path + last[0] for path in paths(last[1:])]
        dotted = re.split(r"[^\w.]", before)[-1]
        qualifier, _, typed = dotted.rpartition(".")
        previous = ["", *sql_tokens(before.removesuffix(dotted))][-1].upper()
        keywords: list[str] = []
        if previous in _BEFORE_DATABASE:
            names = self._ask("SHOW DATABASES")
        elif previous in _BEFORE_TABLE and qualifier:
            names = self._ask(f"SHOW TABLES IN {qualifier}", 1)
        elif previous in _BEFORE_TABLE:
            names = self._ask("SHOW TABLES", 1) + (self._ask("SHOW DATABASES") if typed else [])
        else:
            names = self._columns(before + after, qualifier) if previous not in ("", ";") else []
            if typed and not qualifier:
                keywords = self._ask("SELECT keyword FROM sql_keywords()")
                keywords = keywords + self._ask("SHOW FUNCTIONS") if previous not in ("", ";") else keywords
        # The user's own names come first, so that they are not lost among some 900 words.
        if matches := {name for name in names if name.lower().startswith(typed.lower())}:
            if len(matches) == 1:
                return typed, [name if name.isascii() and name.isidentifier() else _quoted(name) for name in matches]
            return typed, [typed + name[len(typed) :] for name in matches]
        case = str.upper if typed.isupper() else str.lower
        return typed, [typed + case(word[len(typed) :]) for word in keywords if word.lower().startswith(typed.lower())]

    def _columns(self, text: str, qualifier: str = "") -> list[str]:
        if relations := dict(_relations(text)):
            chosen = [relation for alias, relation in relations.items() if qualifier.lower() in ("", alias)]
        else:
            chosen = [*self._recent.values(), *map(_quoted, self._ask("SHOW TABLES", 1)[:_TABLES_TO_GUESS])]
        return [name for relation in chosen for name in self._ask(f"DESCRIBE SELECT * FROM {relation}")]

    def _ask(self, statement: str, column: int = 0) -> list[str]:
        if statement not in self._answers:
            try:
                rows = self._console.preview(statement, sys.maxsize)[1]
            except SqlError:
                rows = []
            self._answers[statement] = [row[column] or "" for row in rows]
        return self._answers[statement]


def _quoted(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


def _relations(text: str) -> Iterator[tuple[str, str]]:
    """Each name that may qualify the columns of a table or path in the text, with that table or path."""
    tokens, lists_tables = [*sql_tokens(text), "", "", ""], False
    for index, token in enumerate(map(str.upper, tokens[:-3])):
        lists_tables = token in _BEFORE_TABLE or lists_tables and token not in _AFTER_TABLES
        if token in _BEFORE_TABLE or token == "," and lists_tables:
            end = index + 2
            while tokens[end] == ".":
                end += 2
            if re.match(r"[\w`'\"]", tokens[index + 1]):
                for name in tokens[end - 1], tokens[end + (tokens[end].upper() == "AS")]:
                    yield name.strip("`").lower(), "".join(tokens[index + 1 : end])
