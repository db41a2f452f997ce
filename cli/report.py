from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, say


@library_command("report", calls="report")
@click.argument("study", metavar="[STUDY]", required=False)
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Write a study as one HTML page, with figures and tables beside it.

    STUDY is a folder that sweep wrote, by default the newest under runs/.
    """
    page = action_gap.report(**options)
    if as_json:
        print_json({"report": page, "files": sorted(page.parent.iterdir())})
    else:
        say(f"Wrote {page}, and beside it each figure as PNG and PDF and each table as CSV.")
