"""Printing results, as JSON or for people."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from action_gap.data.notes import counted


def print_json(document: Any) -> None:
    click.echo(json.dumps(_plain(document), indent=2, allow_nan=False))


def print_table(rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns of plain text, never wrapped or cut, so that paths and numbers can be copied."""
    cells = [[readable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_written(datasets: Mapping[Any, Any], as_json: bool) -> None:
    """Report datasets by the paths that they were saved to. In JSON, one is an object and several are a list."""
    summaries = [{"path": path, **memory.info()} for path, memory in datasets.items()]
    if as_json:
        print_json(summaries[0] if len(summaries) == 1 else summaries)
        return
    for summary in summaries:
        click.echo(
            f"Wrote {summary['path']}: {counted(summary['rows'], 'row')}, {counted(summary['episodes'], 'episode')}, "
            f"mean return {readable(summary['mean_return'])}."
        )


def with_interval(value: float | None, ends: Sequence[float | None] | None) -> str:
    low, high = ends or (None, None)
    return readable(value) + ("" if low is None or high is None else f" +- {readable((high - low) / 2)}")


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


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
