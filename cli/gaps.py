from collections.abc import Mapping
from typing import Any

import click

import action_gap
from action_gap.cli.flags import (
    RuleType,
    device_flags,
    force_flag,
    given,
    json_flag,
    level_flag,
    members_workers_flag,
    seed_flag,
)
from action_gap.cli.output import print_json, print_table
from action_gap.cli.tuning import choose_threads
from action_gap.offline.configs import MEMBERS
from action_gap.options import BELOW_ONE, COUNT, FRACTION, several
from action_gap.results import readable, with_interval, with_range


@click.command("gaps")
@click.argument("dataset", required=False)
@click.option("--gamma", type=RuleType(FRACTION), help="Discount for each step. [default: 0.99, or the task's own]")
@click.option("--algo", metavar="NAME", help="A value learner, as for fit. [default: auto, which chooses one]")
@click.option("--members", type=RuleType(MEMBERS), help="Fits, each to half of the episodes. [default: 8]")
@level_flag
@click.option(
    "--irresolution",
    type=RuleType(several(COUNT, 16)),
    help="Steps to hold each action. Of several, such as 1,2,5,10, one is recommended. [default: the dataset's]",
)
@click.option("--bins", type=RuleType(COUNT), help="Cut continuous actions into this many levels.")
@click.option("--eval-dataset", metavar="DATASET", help="Held-out data. [default: NAME_eval beside NAME_train]")
@click.option("--holdout", type=RuleType(BELOW_ONE), help="Share of episodes to hold out instead. [default: 0.1]")
@click.option("--max-memory", type=float, metavar="GB", help="Refuse a dataset that needs more. [default: 2]")
@device_flags
@members_workers_flag
@seed_flag
@click.option("--out", metavar="RUN", help="The run folder. [default: a new one under runs/]")
@click.option("--resume", is_flag=True, help="Go on where the same command stopped, with its finished members.")
@force_flag
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Report what to change, and how sure that is.

    It chooses a learner, fits its members, checks them, and writes a run with report.html in it. DATASET defaults to
    the only datasets/*_train.parquet.
    """
    choose_threads({})
    result = action_gap.gaps(**given(options))
    if as_json:
        print_json(result)
    else:
        print_advice(result)


def print_advice(result: Mapping[str, Any]) -> None:
    if result["irresolutions"]:
        rows = [
            (
                *(row["irresolution"], f"{row['decided_share']:.0%}", row["value"]),
                *(with_interval(row["value_lost"], row["value_lost_interval"]), "recommended" * row["recommended"]),
            )
            for row in result["irresolutions"]
        ]
        print_table([("irresolution", "decided", "value", "value lost", ""), *rows])
    if result["members"]:
        click.echo(
            f"By {result['members']} members of {result['learner']}, the best action is decided in "
            f"{result['decided_share']:.0%} of logged states. The logged action is clearly beaten in "
            f"{result['beaten_share']:.0%}."
        )
        click.echo("Checks: " + ", ".join(f"{name} {each}" for name, each in result["check_results"].items()) + ".")
        click.echo(f"An improvement is in {result['improvement_measure']}.")
        for name, policy in (("improvement", "the best action"), ("cautious_improvement", "it only where decided")):
            figure = result[f"{name}_withheld"] or with_range(result[name], result[f"{name}_interval"])
            click.echo(f"Improvement from taking {policy}: {'withheld, as ' * (result[name] is None)}{figure}.")
    else:
        click.echo("These logs cannot show which action is best.")
    click.echo(f"Wrote {result['run']} in {readable(result['seconds'])} s. Open {result['report']}.")
