from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, print_table, say
from action_gap.results import readable


@library_command("sweep", calls="sweep")
@click.argument("study", metavar="FILE.toml")
@json_flag
def command(as_json: bool, **options: Any) -> int:
    """Run a study's grid of fits and agents.

    Only cells that are missing or failed run, and a failure does not stop the rest. The exit status is 1 if one failed.
    """
    from action_gap.studies.sweeping import RESULTS, default_folder

    table, is_dry = action_gap.sweep(**options), options["dry_run"]
    cells = table.astype(object).where(table.notna(), None).to_dict("records")
    counts = {status: int((table.status == status).sum()) for status in ("done", "failed", "missing")}
    results = None if is_dry else f"{options['out'] or default_folder(options['study'])}/{RESULTS}"
    if as_json:
        print_json({"results": results, **counts, "cells": cells})
    else:
        if is_dry:
            print_table([cell["status"], cell["label"], cell["command"]] for cell in cells)
        for cell in cells:
            if not is_dry and (cell["error"] or cell["warnings"]):
                kind, message = ("Failed", cell["error"]) if cell["error"] else ("Warning", cell["warnings"])
                say(f"{kind}: {readable(cell['command'])}\n  {readable(message)}", err=True)
        say(f"{len(cells):,} cells: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()) + ".")
        if results:
            say(f"Wrote {results}. `actiongap report` draws it.")
    return int(not is_dry and counts["failed"] > 0)
