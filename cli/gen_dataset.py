from typing import Any

import click

import action_gap
from action_gap.cli.flags import RuleType, config_flags, env_kwargs_flag, force_flag, given, json_flag, scheduler_flag
from action_gap.cli.output import print_json, print_written
from action_gap.envs.recipe import BEHAVIOURS, RANDOM_NET, UNIFORM, USUAL, Recipe
from action_gap.options import COUNT, whole
from action_gap.workers import WORKERS


@click.command("gen-dataset")
@click.argument("env")
@click.option("--out", metavar="DIR", default="datasets", show_default=True, help="Folder to write to.")
@click.option("--name", help="Writes NAME_train.parquet and NAME_eval.parquet. [default: ENV]")
@click.option("--episodes", type=RuleType(COUNT), default=120, show_default=True, help="Training episodes.")
@click.option("--eval-episodes", type=RuleType(whole(0)), default=120, show_default=True, help="Held-out episodes.")
@click.option(
    "--behaviour",
    metavar="|".join([*BEHAVIOURS, "RUN"]),
    help=f"The policy that acts. [default: {RANDOM_NET} for pendulum, {USUAL} for the noisy tasks, else {UNIFORM}]",
)
@config_flags({"recipe": Recipe})
@env_kwargs_flag
@click.option("--workers", type=RuleType(WORKERS), help="Play in this many processes, and write folders of shards.")
@scheduler_flag
@force_flag
@json_flag
def command(env: str, behaviour: Any, as_json: bool, **options: Any) -> None:
    """Play episodes into training and held-out datasets.

    ENV is pendulum, cartpole, mountaincar, acrobot or any Gymnasium id. `pendulum` follows the reference recipe. The
    noisy tasks converse, gusty-pendulum, inventory, lqr and icu-sepsis each have a usual behaviour of their own.
    """
    if behaviour not in (None, *BEHAVIOURS):
        behaviour = action_gap.Run(behaviour)
    written = action_gap.generate_dataset(env, behaviour=behaviour, **given(options))
    if as_json:
        summaries = [{"path": path, **memory.info()} for path, memory in written.items()]
        print_json({"train": summaries[0], "eval": summaries[1] if len(summaries) > 1 else None})
    else:
        print_written(written, as_json)
