"""What Tab offers in `firesteel sql`. Every word comes from the engine."""

import re
from collections.abc import Iterator

from firesteel._native import Console, SqlError, sql_tokens
from firesteel.shells.terminal import paths

_BEFORE_TABLE = {"FROM", "JOIN", "TABLE", "VIEW", "INTO", "DESC", "DESCRIBE"}
_BEFORE_DATABASE = {"USE", "DATABASE", "SCHEMA"}
_BEFORE_VALUE = {
    "SELECT",
    "DISTINCT",
    "WHERE",
    "HAVING",
    "ON",
    "BY",
    "AND",
    "OR",
    "NOT",
    "CASE",
    "WHEN",
    "THEN",
    "ELSE",
}
_BEFORE_VALUE |= {*"(,+-/%=<>", "<=", ">=", "<>", "!=", "||"}
_AFTER_TABLES = {"(", ";", "ON", "USING", "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "SORT", "SELECT", "LATERAL"}
# When a statement names no table yet, the columns of this many are offered.
_TABLES_TO_GUESS = 20
_MOST_WORDS = 100_000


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
        previous, last = ["", "", *sql_tokens(before)][-2:]
        if last[:1] in ("'", '"', "`") and last.count(last[0]) == 1:
            if last[0] == "`" and previous != ".":
                return last, [
                    _quoted(name) for name in self._columns(before + "`" + after) if name.startswith(last[1:])
                ]
            return last[1:], paths(last[1:], last[0])
        dotted = re.split(r"[^\w.]", before)[-1]
        qualifier, _, typed = dotted.rpartition(".")
        previous = ["", *sql_tokens(before.removesuffix(dotted))][-1].upper()
        for words, are_names in self._choices(previous, qualifier, typed, before + after):
            if matches := {word for word in words if word.lower().startswith(typed.lower())}:
                if are_names and len(matches) == 1:
                    return typed, [name if re.fullmatch(r"(?a)\w+", name) else _quoted(name) for name in matches]
                # What is typed stays, or the line editor would find no common start.
                case = str if are_names else str.upper if typed.isupper() else str.lower
                return typed, [typed + case(word[len(typed) :]) for word in matches]
        return typed, []

    def _choices(self, previous: str, qualifier: str, typed: str, text: str) -> Iterator[tuple[list[str], bool]]:
        """Lists of words, the likeliest first, and whether each holds the user's own names."""
        if previous in _BEFORE_TABLE:
            yield self._ask(f"SHOW TABLES IN {qualifier}" if qualifier else "SHOW TABLES", 1), True
        if previous in _BEFORE_TABLE | _BEFORE_DATABASE:
            yield self._ask("SHOW DATABASES"), True
        elif qualifier or previous in _BEFORE_VALUE:
            yield self._columns(text, qualifier), True
        if typed and not qualifier:
            keywords = self._ask("SELECT keyword FROM sql_keywords()")
            yield keywords + self._ask("SHOW FUNCTIONS") if previous in _BEFORE_VALUE else keywords, False
            yield self._columns(text) + self._ask("SHOW TABLES", 1), True
            yield self._ask("SHOW FUNCTIONS"), False

    def _columns(self, text: str, qualifier: str = "") -> list[str]:
        if relations := dict(_relations(text)):
            chosen = [relation for alias, relation in relations.items() if qualifier.lower() in ("", alias)]
        else:
            chosen = [*self._recent.values(), *map(_quoted, self._ask("SHOW TABLES", 1)[:_TABLES_TO_GUESS])]
        return [name for relation in chosen for name in self._ask(f"DESCRIBE SELECT * FROM {relation}")]

    def _ask(self, statement: str, column: int = 0) -> list[str]:
        if statement not in self._answers:
            try:
                rows = self._console.preview(statement, _MOST_WORDS)[1]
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
