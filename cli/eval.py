from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json
from action_gap.cli.tuning import choose_threads


@library_command("eval", calls="evaluate")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Report errors, returns and action gaps.

    RUN defaults to the newest under runs/.
    """
    choose_threads({})
    results = action_gap.evaluate(**options)
    if as_json:
        print_json(results)
    else:
        click.echo(results.summary())
