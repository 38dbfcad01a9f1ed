"""A result as it is shown on a terminal."""

import unicodedata
from collections.abc import Iterator

from firesteel.shells.terminal import printable

# Text is cut no shorter than this to make a table fit.
_NARROWEST = 20
_LONGEST_VALUE = 2_000
_LONGEST_TEXT = 100_000


def draw(columns: list[tuple[str, bool]], rows: list[list[str | None]], room: int) -> Iterator[str]:
    """The lines of a table at most `room` wide, or else of a record for each row. `columns` marks those of numbers."""
    if len(columns) == len(rows) == 1 and "\n" in (text := rows[0][0] or ""):
        # Such as a plan.
        yield printable(_cut(text, _LONGEST_TEXT), keep="\n").rstrip("\n")
        return
    names, cells = [_cell(name) for name, _ in columns], [list(map(_cell, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(names, *cells)]
    # Numbers are never cut, and nor is a lone row, which is how to see whole values.
    for limit in [_LONGEST_VALUE] if len(rows) == 1 else range(max(room, _NARROWEST), _NARROWEST - 1, -1):
        fitted = [width if is_number else min(width, limit) for width, (_, is_number) in zip(widths, columns)]
        if sum(fitted) + 3 * len(fitted) + 1 <= room:
            yield from _grid([names, *cells], fitted, [is_number for _, is_number in columns])
            return
    widest = max(map(_width, names))
    for number, row in enumerate(cells or [[""] * len(names)], 1):
        yield f"-[ {f'row {number}' if cells else 'no rows'} ]".ljust(widest + 3, "-")
        yield from (f"{_pad(name, widest, False)} | {value}" for name, value in zip(names, row))


def _grid(cells: list[list[str]], widths: list[int], numbers: list[bool]) -> list[str]:
    rule = "+" + "".join("-" * (width + 2) + "+" for width in widths)
    header, *lines = (f"| {' | '.join(map(_pad, map(_cut, row, widths), widths, numbers))} |" for row in cells)
    return [rule, header, rule, *lines, rule] if lines else [rule, header, rule]


def _cell(value: str | None) -> str:
    return "NULL" if value is None else _cut(printable(value[: _LONGEST_VALUE + 1]), _LONGEST_VALUE)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (character for character in text if unicodedata.category(character) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in spacing)


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[: width - 1]
    while (excess := _width(text) - width + 1) > 0:
        text = text[: -((excess + 1) // 2)]
    return text + "…"


def _pad(text: str, width: int, is_number: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if is_number else text + padding
