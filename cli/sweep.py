from typing import Any

import click

import action_gap
from action_gap.cli.flags import RuleType, device_flags, given, json_flag, scheduler_flag
from action_gap.cli.output import print_json, print_table, readable
from action_gap.options import COUNT, several, whole
from action_gap.workers import WORKERS


@click.command("sweep")
@click.argument("study", metavar="FILE.toml")
@click.option("--out", metavar="DIR", help="The study's folder. [default: runs/FILE]")
@click.option("--workers", type=RuleType(WORKERS), help="Processes. [default: one a listed GPU, else cores / threads]")
@click.option("--threads", type=RuleType(COUNT), default=1, show_default=True, help="Threads for each cell.")
@click.option(
    "--gpus",
    type=RuleType(several(whole(0, 1023), 1024)),
    help="GPUs to deal out to the workers, counted from 0 among the visible ones. [default: all]",
)
@scheduler_flag
@device_flags
@click.option("--dry-run", is_flag=True, help="List the cells and their status, and run nothing.")
@json_flag
def command(as_json: bool, **options: Any) -> int:
    """Run a study's grid of fits and agents.

    Only cells that are missing or failed run, and a failure does not stop the rest. The exit status is 1 if one failed.
    """
    from action_gap.studies.sweeping import RESULTS, default_folder

    table, is_dry = action_gap.sweep(**given(options)), options["dry_run"]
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
                click.echo(f"{kind}: {readable(cell['command'])}\n  {readable(message)}", err=True)
        click.echo(f"{len(cells):,} cells: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()) + ".")
        if results:
            click.echo(f"Wrote {results}. `actiongap report` draws it.")
    return int(not is_dry and counts["failed"] > 0)
