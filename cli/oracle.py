from typing import Any

import click

import action_gap
from action_gap.cli.flags import RuleType, env_kwargs_flag, force_flag, given, json_flag
from action_gap.cli.output import print_json, readable
from action_gap.options import NUMBERS


@click.command("oracle")
@click.argument("env")
@click.option("--irresolution", type=int, metavar="N", help="Steps to hold each action. [default: 1]")
@click.option(
    "--gamma", type=float, metavar="X", help="Discount per environment step. [default: the task's own, or 0.99]"
)
@click.option("--bins", type=int, metavar="N", help="Pendulum's even levels of torque. [default: 2]")
@click.option("--torques", type=RuleType(NUMBERS), help="Pendulum's torques, in place of --bins.")
@click.option("--grid", type=int, metavar="N", help="Cells a side, for an oracle on a grid. [default: 512]")
@env_kwargs_flag
@click.option("--out", metavar="RUN", help="The run folder. [default: a new one under runs/]")
@force_flag
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Solve for the optimal policy, usable wherever a run is.

    Pendulum, MountainCar and gusty-pendulum are solved on a grid. FrozenLake, CliffWalking, Taxi, converse, inventory,
    lqr and icu-sepsis are solved exactly.
    """
    summary = action_gap.oracle(**given(options)).summary
    if as_json:
        print_json(summary)
        return
    click.echo(
        f"Solved {summary['environment']} with {summary['actions']} actions at irresolution {summary['irresolution']} "
        f"and gamma {summary['gamma']:g}, {'from the cache' if summary['cached'] else 'afresh'}, "
        f"in {readable(summary['seconds'])} s."
    )
    if error := summary["oracle_error"]:
        click.echo(
            f"Against a grid twice as fine, over the whole plane: agreement {readable(error['agreement'])}, regret "
            f"{readable(error['regret'])}, gap error {readable(error['gap_error'])}, mean value error "
            f"{readable(error['value_error'])}."
        )
    click.echo(f"Wrote {summary['run']}.")
