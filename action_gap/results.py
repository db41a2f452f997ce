"""Typed results: dicts of what `--json` prints, whose keys are also attributes, and which show themselves."""

import html
from collections.abc import Iterable, Sequence
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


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
    """Rows of cells, of which the first names the columns if it `has_header`."""

    rows: Sequence[Sequence[Any]]
    has_header: bool = True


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
    """Columns are aligned, and never wrapped or cut, so that paths and numbers can be copied."""
    lines: list[str] = []
    for block in blocks:
        if isinstance(block, str):
            lines += map(readable, block.split("\n"))
            continue
        cells = [[readable(cell) for cell in row] for row in block.rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join(lines)


def as_html(blocks: Iterable[Block]) -> str:
    # The class keeps a notebook from reading the text between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html_of, blocks))}</div>'


def _html_of(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{html.escape(block.strip())}</p>"

    def row(cells: Sequence[Any], tag: str) -> str:
        start = f'<{tag} style="text-align: left; white-space: pre">'
        return f"<tr>{''.join(f'{start}{html.escape(readable(cell))}</{tag}>' for cell in cells)}</tr>"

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
