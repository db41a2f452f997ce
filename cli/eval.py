from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, print_text
from action_gap.cli.tuning import choose_threads


@library_command("eval", calls="evaluate")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Judge runs by their returns, their action gaps and their errors.

    RUN is a folder that fit, gaps, train or oracle wrote, by default the newest under runs/. Several are set side by
    side. Returns need an environment, and accuracy needs true values. With only logs, add --ope or --validate.
    """
    choose_threads({})
    results = action_gap.evaluate(**options)
    if as_json:
        print_json(results)
    else:
        print_text(results.summary())
