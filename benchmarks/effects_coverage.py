"""Whether the intervals of average effects hold the truth, over fresh small logs. The settings are worth.py's.

The truth comes from playing each action once, and the logged practice after it, on the same noise.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from common import report, run_parts
from small_logs import part_for_each_task
from worth import FIRST_SEED, LEVEL, LOGS, TARGET, TASKS, memory_of

from action_gap.data.decisions import decisions_of
from action_gap.data.stages import stages_of, with_stage
from action_gap.inference.effects import average_effects
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.inference.scores import Scores

PLAYED_ROWS, PLAYED_STEPS = 1_000_000, 60


def played(task: Any, stage: int, action: int) -> tuple[np.ndarray, np.ndarray]:
    """The discounted returns [U] from taking the action at that stage, and the practice's chance [U] of taking it."""
    random, steps = np.random.default_rng(99), min(task.length, PLAYED_STEPS)
    state, total = task.start(random, PLAYED_ROWS // steps), 0.0
    for step in range(steps):
        actions = TASKS["draw"](random, chances := task.behaviour(state))
        if step == stage:
            actions[:], chance = action, chances[:, action]
        state, reward = task.step(random, state, actions)
        total += task.gamma ** (step - stage) * reward if step >= stage else 0
    return total, chance


def truths(task: Any, stage: int | None, action: int) -> tuple[float, float]:
    """Against the first action: overall, and on the treated. In the task without stages, it is the same at any step."""
    (taken, chances), (usual, _) = (played(task, stage or 0, each) for each in (action, 0))
    return np.mean(taken - usual), np.average(taken - usual, weights=chances)


def judged(name: str, size: int) -> Iterator[bool]:
    task, found = TASKS["TASKS"][name](), defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + LOGS):
        rows = with_stage(memory_of(task, size, seed))
        scores = Scores.of(Overlap(Nuisances.of(decisions_of(rows, task.gamma), seed)))
        for effect in average_effects(scores, 0, stages_of(rows)):
            both = effect.overall.estimate, effect.on_treated.estimate
            found[effect.stage, effect.action].append([each.interval(LEVEL) or (np.nan, np.nan) for each in both])
    for (stage, action), intervals in found.items():
        kinds = ("overall", "on the treated")
        for kind, truth, (low, high) in zip(
            kinds, truths(task, stage, action), np.transpose(intervals, (1, 2, 0)), strict=True
        ):
            middle, at = (low + high) / 2, "" if stage is None else f", stage {stage}"
            what = (
                f"{name}, action {action}{at}, {kind}: mean {middle.mean():.3f} against {truth:.3f}, "
                f"spread {middle.std():.3f}, half width {np.mean(high - middle):.3f}. Hold"
            )
            yield report(what, np.mean((low <= truth) & (truth <= high)), least=TARGET)


if __name__ == "__main__":
    run_parts(*part_for_each_task(judged))
