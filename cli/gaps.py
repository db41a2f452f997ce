from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json
from action_gap.cli.tuning import choose_threads


@library_command("gaps", calls="gaps")
@click.argument("dataset", required=False)
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Report what to change, and how sure that is.

    It estimates each action's effect, finds tested rules and what they are worth, and writes a run with report.html in
    it. Large logs are also judged state by state. DATASET defaults to the only datasets/*_train.parquet.
    """
    choose_threads({})
    answer = action_gap.gaps(**options)
    if as_json:
        print_json(answer)
    else:
        click.echo(answer.summary())
