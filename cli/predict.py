from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.notes import print_notes
from action_gap.cli.output import print_json, say
from action_gap.results import readable
from action_gap.spec import listing


@library_command("predict", calls="write_predictions")
@click.argument("run")
@click.argument("dataset")
@click.argument("out")
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Write every action's value for every row.

    DATASET is a dataset, or any table that has the run's features under the names that they were imported from.

    OUT is a .parquet or .csv file or, for a table, .xlsx. After the table's own columns, or a dataset's episode and
    step, it has q_0, q_1, ..., best_action and gap, in reward units. A run of gaps, or one with members, adds
    gap_low, gap_high, support, verdict, advice (blank keeps the usual action) and finding (its number in the report).
    For continuous actions it has the best action, and the range within --tolerance of it.

    If OUT ends as the table's file does, it is a copy of that file with those columns added, and no cell changed.
    """
    written = action_gap.write_predictions(**options)
    print_notes([] if as_json else written.get("notes", []), [])
    if as_json:
        print_json(written)
    elif "tolerance" in written and "shortfall" not in written["columns"]:
        say(f"Wrote {written['path']}: {written['rows']:,} rows with the best action and its value.")
    elif "tolerance" in written:
        say(
            f"Wrote {written['path']}: {written['rows']:,} rows of shortfalls, and of the actions whose value is "
            f"within {readable(written['tolerance'])} of the best."
        )
    else:
        made = "" if written["operator"] in ("none", "bellman") else f", learned by {written['operator']}"
        say(f"Wrote {written['path']}: {written['rows']:,} rows of values and gaps{made}.")
        if (actions := written["actions"]) != list(range(len(actions))):
            say(f"The q_ columns and best_action number these actions from 0: {listing(actions, 24)}.")
