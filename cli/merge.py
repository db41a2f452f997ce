import click

import action_gap
from action_gap.cli.flags import Command, force_flag, json_flag
from action_gap.cli.output import print_written
from action_gap.data.saving import save_together
from action_gap.errors import warn
from action_gap.files import DATASET, Output


@click.command("merge", cls=Command)
@click.argument("sources", metavar="SRC...", nargs=-1, required=True)
@click.argument("out")
@force_flag
@json_flag
def command(sources: tuple[str, ...], out: str, force: bool, as_json: bool) -> None:
    """Join the episodes of like datasets, renumbered from 0."""
    output = Output(out, DATASET, force=force, made_from=sources)
    merged = action_gap.Memory.merge([action_gap.Memory.load(source) for source in sources])
    save_together({output: merged})
    if output.replaces_input:
        warn(
            f"{out} was one of the sources, so its older rows are in the merge. If it already held the other "
            "sources' rows, it now has them twice."
        )
    print_written({out: merged}, as_json)
