"""Printing results, as JSON or for people."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from action_gap.data.notes import counted
from action_gap.results import Table, as_text, readable


def print_json(document: Any) -> None:
    click.echo(json.dumps(_plain(document), indent=2, allow_nan=False))


def print_table(rows: Iterable[Sequence[Any]]) -> None:
    click.echo(as_text([Table(list(rows))]))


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
