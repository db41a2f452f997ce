import warnings
from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.notes import print_notes
from action_gap.cli.output import print_json, say


@library_command("export", calls="export_dataset")
@click.argument("src")
@click.argument("out")
@json_flag
def command(src: str, out: str, as_json: bool, **options: Any) -> None:
    """Write a dataset for Minari, D4RL-style readers or a spreadsheet.

    For Minari, OUT is a folder with a name such as pendulum-v0.
    """
    with warnings.catch_warnings(record=True) as cautions:
        notes = action_gap.export_dataset(src, out, **options)
    print_notes([] if as_json else notes, cautions)
    if as_json:
        print_json({"path": out, "notes": notes})
    else:
        say(f"Wrote {out}.")
