"""Figures as words, and other people's text kept as text in each output format."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Control characters, direction overrides, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")


def plain(text: str) -> str:
    """One line that cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def markdown(text: str) -> str:
    """A code span, in which nothing is a link, a mention or a tag. Safe in a table's cell."""
    if not text.strip():
        return ""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # A backslash of the text's own would cancel the one that escapes a bar.
    cell = plain(text).replace("\\|", "\\ |").replace("|", "\\|")
    return f"{fence} {cell} {fence}" if "`" in text else f"`{cell}`"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    return ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        formula = value.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + plain(value) if formula else plain(value)

    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(cell, row) for row in (header, *rows))
    return buffer.getvalue()


def file_name(text: str) -> str:
    return re.sub("[^A-Za-z0-9_]+", "-", text).strip("-")[:60] or "unnamed"


def percent(change: float) -> str:
    return f"{change:+.1%}" if change < 9 else f"x{1 + change:.3g}"


def microseconds(time: float) -> str:
    return f"{time:,.0f} us" if time >= 1000 else f"{time:.4g} us"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[object], limit: int = 5) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more
