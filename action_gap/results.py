"""Typed results: dicts of what `--json` prints, whose keys are also attributes, and which show themselves."""

import html
import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

WIDTH = 80


class Part(dict[str, Any]):
    """A dict with a key for each field that its class annotates, which is None unless it is given.

    It is a real dict so that `json.dumps`, pandas and pickle take it as one.
    """

    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(dict.fromkeys(self.fields()) | dict(*given, **named))

    @classmethod
    def fields(cls) -> list[str]:
        return [name for each in reversed(cls.__mro__) for name in get_annotations(each)]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    if not TYPE_CHECKING:  # type checkers then allow only the annotated fields

        def __getattr__(self, name: str) -> Any:
            if name not in self:
                raise AttributeError(f"{type(self).__name__} has no {name!r}")
            return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class Table(NamedTuple):
    """Rows of cells, of which the first names the columns if it `has_header`.

    A row that is text is a heading. The last cell of a short row runs on over the columns that it lacks.
    """

    rows: Sequence[Sequence[Any] | str]
    has_header: bool = True

    @property
    def columns(self) -> int:
        return max((len(row) for row in self.rows if not isinstance(row, str)), default=0)


# What a result shows is a sequence of these. Text is a paragraph.
Block = Table | str


class Result(Part):
    """What a job found. A subclass annotates its keys, and writes `blocks` and `to_frame`."""

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def to_frame(self) -> "pd.DataFrame":
        """Its main figures as a table."""
        raise NotImplementedError

    def summary(self) -> str:
        """The text that its command prints."""
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def as_text(blocks: Iterable[Block]) -> str:
    """Prose is wrapped. Cells, paths and `commands` are never broken, so that they can be copied."""
    return "\n".join(
        line for block in blocks for line in (wrapped(block) if isinstance(block, str) else _aligned(block))
    )


def wrapped(text: str, width: int = WIDTH) -> list[str]:
    """The lines of some prose."""
    lines = []
    for paragraph in map(readable, text.split("\n")):
        joined = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", "\0"), paragraph)
        lines += textwrap.wrap(joined, width, break_long_words=False, break_on_hyphens=False) or [""]
    return [line.replace("\0", " ") for line in lines]


def _aligned(table: Table) -> list[str]:
    count = table.columns
    rows = [row if isinstance(row, str) else list(map(readable, row)) for row in table.rows]

    def widths(of: Sequence[list[str] | str]) -> list[int]:
        held = (row if len(row) == count else row[:-1] for row in of if not isinstance(row, str))
        return [max(map(len, column)) for column in itertools.zip_longest(*held, [""] * count, fillvalue="")]

    if table.has_header and sum(widths(rows)) + 2 * (count - 1) > WIDTH:  # the names then take several lines
        names = [wrapped(name, max(width, 1))[::-1] for name, width in zip(rows[0], widths(rows[1:]), strict=True)]
        rows[:1] = [list(line) for line in itertools.zip_longest(*names, fillvalue="")][::-1]
    sizes = widths(rows)
    return [
        line
        for row in rows
        for line in (wrapped(row) if isinstance(row, str) else ["  ".join(map(str.ljust, row, sizes)).rstrip()])
    ]


def as_html(blocks: Iterable[Block]) -> str:
    # The class keeps a notebook from reading the text between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html_of, blocks))}</div>'


def _html_of(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{html.escape(block.strip())}</p>"

    count = block.columns

    def row(cells: Sequence[Any], tag: str) -> str:
        if isinstance(cells, str):
            return f'<tr><th colspan="{count}" style="text-align: left">{html.escape(cells.strip())}</th></tr>'
        spans = [1] * (len(cells) - 1) + [count - len(cells) + 1]
        start = '<{} colspan="{}" style="text-align: left; white-space: pre">'
        shown = (
            f"{start.format(tag, span)}{html.escape(readable(cell))}</{tag}>"
            for cell, span in zip(cells, spans, strict=True)
        )
        return f"<tr>{''.join(shown)}</tr>"

    rows = (row(cells, "th" if block.has_header and not place else "td") for place, cells in enumerate(block.rows))
    return f"<table>{''.join(rows)}</table>"


def readable(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.1f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, list | tuple):
        return ", ".join(map(readable, value)) or "-"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(value))


def with_interval(value: float | None, ends: Sequence[float | None] | None) -> str:
    low, high = ends or (None, None)
    return readable(value) + ("" if low is None or high is None else f" +- {readable((high - low) / 2)}")


def with_range(value: float | None, ends: Sequence[float] | None) -> str:
    """For an interval that may be shorter on one side."""
    return readable(value) + (f" ({readable(ends[0])} to {readable(ends[1])})" if ends else "")
