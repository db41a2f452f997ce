from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, print_written
from action_gap.envs.recipe import BEHAVIOURS


@library_command("gen-dataset", calls="generate_dataset")
@click.argument("env")
@json_flag
def command(env: str, behaviour: Any, as_json: bool, **options: Any) -> None:
    """Play episodes, and write them to datasets/NAME_train.parquet and NAME_eval.parquet, where `fit` finds them.

    ENV is pendulum, cartpole, mountaincar, acrobot or any Gymnasium id. `pendulum` follows the reference recipe. The
    noisy tasks converse, gusty-pendulum, inventory, lqr and icu-sepsis each have a usual behaviour of their own.

    For your own or a wrapped environment, write a function that returns it, and give MODULE:FUNCTION, such as
    my_envs:make for make() in ./my_envs.py. A stored name is never run, so give it to `fit` and `eval` again, as --env.

    `--behaviour medium` first trains an agent until it scores a third of the way between the --reference-returns.
    Those of Hopper-v5, HalfCheetah-v5 and Walker2d-v5 are D4RL's by default.
    """
    if behaviour == "medium":
        written = action_gap.generate_medium_dataset(env, **options)
    else:
        behaviour = behaviour if behaviour in (None, *BEHAVIOURS) else action_gap.Run(behaviour)
        written = action_gap.generate_dataset(env, behaviour=behaviour, **options)
    if as_json:
        summaries = [{"path": path, **memory.info()} for path, memory in written.items()]
        print_json({"train": summaries[0], "eval": summaries[1] if len(summaries) > 1 else None})
    else:
        print_written(written, as_json)
