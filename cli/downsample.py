from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_written


@library_command("downsample", calls="Dataset.downsample")
@click.argument("src")
@click.argument("out")
@click.option(
    "--reduce",
    "reducers",
    metavar="COLUMN=HOW",
    multiple=True,
    help="Reduce an extra column by first (the default), last, sum, mean, min or max. Repeatable.",
)
@json_flag
def command(src: str, out: str, reducers: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Make one row of each window of steps."""
    if not all("=" in reducer for reducer in reducers):
        raise click.BadParameter("write it as COLUMN=HOW, such as cost=sum.", param_hint="--reduce")
    by_column = dict(reducer.rsplit("=", 1) for reducer in reducers)
    coarse = action_gap.Dataset(src).downsample(out, reducers=by_column, **options)
    print_written({out: coarse}, as_json)
