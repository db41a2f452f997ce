from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, say
from action_gap.results import readable


@library_command("oracle", calls="oracle")
@click.argument("env")
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Solve for the optimal policy, usable wherever a run is.

    Pendulum, MountainCar and gusty-pendulum are solved on a grid. FrozenLake, CliffWalking, Taxi, converse, inventory,
    lqr and icu-sepsis are solved exactly.
    """
    summary = action_gap.oracle(**options).summary
    if as_json:
        print_json(summary)
        return
    say(
        f"Solved {summary['environment']} with {summary['actions']} actions at irresolution {summary['irresolution']} "
        f"and gamma {summary['gamma']:g}, {'from the cache' if summary['cached'] else 'afresh'}, "
        f"in {readable(summary['seconds'])} s."
    )
    if error := summary["oracle_error"]:
        say(
            f"Judged by a grid twice as fine, it takes the best action in {error['agreement']:.1%} of all states. Its "
            f"regret is {readable(error['regret'])} and its values are off by {readable(error['value_error'])} on "
            f"average, in reward units. Its gaps are off by {readable(error['gap_error'])} of a typical one."
        )
    say(f"Wrote {summary['run']}.")
