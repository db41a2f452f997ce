from typing import Any

import click

import action_gap
from action_gap.cli.evaluation_table import print_evaluations
from action_gap.cli.flags import (
    RuleType,
    device_flags,
    env_kwargs_flag,
    force_flag,
    given,
    json_flag,
    seed_flag,
    tolerance_flag,
)
from action_gap.cli.ope_table import print_ranking
from action_gap.cli.output import print_json
from action_gap.cli.tuning import choose_threads
from action_gap.options import COUNT


@click.command("eval")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--dataset", metavar="DATASET", help="Held-out data. [default: the set recorded with the run]")
@click.option("--env", metavar="ENV", help="Environment to play. [default: the one recorded with the run]")
@env_kwargs_flag
@click.option("--episodes", type=RuleType(COUNT), help="Episodes to play. [default: 200]")
@click.option("--oracle", metavar="RUN|none", help="Oracle to judge gaps by. [default: the matching one, solved here]")
@click.option(
    "--truth",
    metavar="COLS|RUN|rollouts|NAME",
    help="True action values to judge gaps by instead: the dataset's columns, such as 'true_q_*'; another run; the "
    "policy's own rollouts; or an installed reference.",
)
@click.option(
    "--rollouts", type=RuleType(COUNT), help="Rollouts of each action at each state. [default: 16, and more if cheap]"
)
@click.option("--rollout-states", type=RuleType(COUNT), help="States to roll out from. [default: 100]")
@tolerance_flag
@click.option("--validate", is_flag=True, help="Also check the gaps against the outcomes of held-out episodes.")
@click.option("--cautious", is_flag=True, help="For runs with members: depart from the logs only where decided.")
@click.option("--ope", is_flag=True, help="Also estimate each policy's value from the logs alone, and rank them.")
@click.option("--ope-steps", type=RuleType(COUNT), help="Updates of fitted Q evaluation. [default: set by gamma]")
@click.option("--residuals", metavar="FILE", help="Write each row's error to a .parquet or .csv file.")
@click.option("--plots/--no-plots", default=True, help="Draw into RUN/plots/.")
@device_flags
@seed_flag
@force_flag
@json_flag
def command(oracle: str | None, as_json: bool, **options: Any) -> None:
    """Report errors, returns and action gaps.

    RUN defaults to the newest under runs/.
    """
    choose_threads({})
    results = action_gap.evaluate(oracle=oracle != "none" and (oracle or True), **given(options))
    if as_json:
        print_json(results)
    else:
        print_evaluations(results)
        print_ranking(results)
