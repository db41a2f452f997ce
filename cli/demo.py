from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json
from action_gap.cli.tuning import choose_threads


@library_command("demo", calls="demo")
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Generate, fit, evaluate and report, in about two minutes."""
    click.echo("Generating Pendulum logs, then fitting max-Q iteration and the planner to them...", err=True)
    choose_threads(options)
    results = action_gap.demo(**options)
    if as_json:
        print_json(results)
    else:
        click.echo(results.summary())
        click.echo(f"For what to change and how sure that is, open {results[0]['report']}")
