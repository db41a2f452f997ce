from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, print_text
from action_gap.cli.tuning import choose_threads


@library_command("gaps", calls="gaps")
@click.argument("dataset", required=False)
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Report what each action adds, for whom, and how sure that is.

    DATASET is one that `import` made of your table, by default the only datasets/*_train.parquet. It needs no options.

    It prints each action's average effect on the reward, with an interval, allowing for the features that were imported
    as --obs. It also tests rules for who gains, and says what following them is worth. Large logs are judged state by
    state as well. It writes a run, which `predict` applies to new rows, with report.html in it.
    """
    choose_threads({})
    answer = action_gap.gaps(**options)
    if as_json:
        print_json(answer)
    else:
        print_text(answer.summary())
