"""Logs of a partly trained agent, like the "medium" ones of D4RL (Fu et al. 2020)."""

import hashlib
from pathlib import Path
from typing import Any

from action_gap import __version__
from action_gap.data.dataset import Dataset
from action_gap.envs.generated_files import generate_dataset
from action_gap.envs.tasks import Environment, Task
from action_gap.errors import DataError, UsageError
from action_gap.keywords import rules_of
from action_gap.options import plain_json
from action_gap.runs.folder import Run
from action_gap.runs.writing import RUNS, folder_name
from action_gap.training.online import train
from action_gap.wording import flag_name

# The random and expert returns in D4RL's infos.py, which were measured on earlier versions of these tasks.
_D4RL_RETURNS = {
    "HalfCheetah-v5": (-280.178953, 12135.0),
    "Hopper-v5": (-20.272305, 3234.3),
    "Walker2d-v5": (1.629008, 4592.3),
}
# As shares of the way from the random return to the expert's.
_MEDIUM, _TOO_GOOD = 1 / 3, 1 / 2
_EXPLORATION, _CLOSER_LOOKS = 0.1, 40
_TRAINING = {"steps": 250_000, "schedule": "constant", "gamma": 0.99, "eval_every": 10_000, "eval_episodes": 5}
_SAC = {"hidden": (128, 128), "batch_size": 256, "lr": 1e-3, "actor_lr": 1e-3, "polyak": 0.005, "warmup": 5_000}


def generate_medium_dataset(env: Environment, **options: Any) -> dict[Path, Dataset]:
    """Train an agent until it scores a third of the way from a random return to an expert's, and log its play.

    The agent is `sac`, or `dqn` for discrete actions. It is kept under `runs/`, where a second call finds it.

    Args:
        env: An environment, as `generate_dataset` takes it.
        options: Those of `generate_dataset`, but for `behaviour`. `reference_returns` is needed, except for
            HalfCheetah-v5, Hopper-v5 and Walker2d-v5, which get D4RL's. `noise`, or `epsilon` for discrete actions,
            is 0.1 by default.
    """
    options = {name: value for name, value in options.items() if value is not None}
    for name, value in options.items():  # now, and not after the training
        if name == "behaviour" or name not in generate_dataset.keywords:  # type: ignore[attr-defined]
            raise UsageError(f"{flag_name(name)} does not apply to medium logs.")
        options[name] = rules_of(generate_dataset, name)[name].check(flag_name(name), value)
    task = Task.named(env, options.get("env_kwargs"))
    if isinstance(env, str) and env in _D4RL_RETURNS and not task.kwargs:
        options.setdefault("reference_returns", _D4RL_RETURNS[env])
    if "reference_returns" not in options:
        raise UsageError(
            f"Medium logs score a third of the way from a random return to an expert's, and those of {task.name} are "
            "not known. Give them with --reference-returns LOW,HIGH."
        )
    options.setdefault("epsilon" if task.spec.discrete else "noise", _EXPLORATION)
    low, high = options["reference_returns"]
    behaviour = _medium_run(task, low, high, options.get("seed", 0))
    return generate_dataset(env, behaviour=behaviour, **options)


def _medium_run(task: Task, low: float, high: float, seed: int) -> Run:
    target, (agent, settings) = low + _MEDIUM * (high - low), ("dqn", {}) if task.spec.discrete else ("sac", _SAC)

    def trained(**looks: int) -> Run:
        options: dict[str, Any] = _TRAINING | settings | looks | {"seed": seed}
        recipe = repr((__version__, task.name, task.fingerprint, plain_json(task.kwargs), target, options))
        out = RUNS / folder_name(f"{agent}-medium-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}-{task.name}")
        stop = [lambda now: now.metrics["eval_return"] >= target]
        return train(agent, task, out=out, resume=out.exists(), force=not out.exists(), callbacks=stop, **options)

    run = trained()
    if run.summary["eval_return"] < target:
        raise DataError(
            f"In {run.summary['steps']:,} steps, {agent} did not reach a return of {target:.5g}. Check "
            "--reference-returns, or use `actiongap train` with other settings and pass its run as --behaviour."
        )
    if run.summary["eval_return"] <= low + _TOO_GOOD * (high - low):
        return run
    # An easy task was learned between two evaluations. The same seed takes the same course, now watched more closely.
    steps = run.summary["steps"]
    return trained(eval_every=max(steps // _CLOSER_LOOKS, 1), eval_episodes=20)
