"""Printing results, as JSON or for people."""

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from action_gap.data.notes import counted
from action_gap.progress import progress_bar
from action_gap.results import Table, as_text, readable

_working = ExitStack()


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show a clock until the first result is printed, so that no step without a bar of its own is silent."""
    with _working:
        _working.enter_context(progress_bar(description))
        yield


def print_text(text: str) -> None:
    _working.close()
    click.echo(text)


def print_json(document: Any) -> None:
    print_text(json.dumps(_plain(document), indent=2, allow_nan=False))


def say(text: str, err: bool = False) -> None:
    """A terminal gets sentences wrapped, and a pipe gets them whole. An indented line is a command, and stays whole."""
    if (sys.stderr if err else sys.stdout).isatty():
        text = "\n".join(line if line.startswith(" ") else as_text([line]) for line in text.split("\n"))
    if err:
        click.echo(text, err=True)
    else:
        print_text(text)


def print_table(rows: Iterable[Sequence[Any]], has_header: bool = False) -> None:
    print_text(as_text([Table(list(rows), has_header)]))


def print_written(datasets: Mapping[Any, Any], as_json: bool) -> None:
    """Report datasets by the paths that they were saved to. In JSON, one is an object and several are a list."""
    summaries = [{"path": path, **memory.info()} for path, memory in datasets.items()]
    if as_json:
        print_json(summaries[0] if len(summaries) == 1 else summaries)
        return
    for summary in summaries:
        say(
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
