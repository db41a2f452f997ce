from typing import Any

import click

import action_gap
from action_gap.cli.flags import RuleType, force_flag, json_flag
from action_gap.cli.output import print_written
from action_gap.data.downsampling import MIXED
from action_gap.options import COUNT, FRACTION


@click.command("downsample")
@click.argument("src")
@click.argument("out")
@click.option("--irresolution", type=RuleType(COUNT), required=True, help="Environment steps in each window.")
@click.option(
    "--gamma",
    type=RuleType(FRACTION),
    help="Discount inside a window; give the one that you will fit with. [default: 1, or the one SRC used]",
)
@click.option(
    "--mixed", type=RuleType(MIXED), default="error", show_default=True, help="For windows whose action changes."
)
@click.option(
    "--reduce",
    "reducers",
    metavar="COLUMN=HOW",
    multiple=True,
    help="Reduce an extra column by first (the default), last, sum, mean, min or max. Repeatable.",
)
@force_flag
@json_flag
def command(src: str, out: str, reducers: tuple[str, ...], force: bool, as_json: bool, **options: Any) -> None:
    """Make one row of each window of steps."""
    if not all("=" in reducer for reducer in reducers):
        raise click.BadParameter("write it as COLUMN=HOW, such as cost=sum.", param_hint="--reduce")
    by_column = dict(reducer.rsplit("=", 1) for reducer in reducers)
    coarse = action_gap.Dataset(src).downsample(out, reducers=by_column, force=force, **options)
    print_written({out: coarse}, as_json)
