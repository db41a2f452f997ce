from dataclasses import dataclass

from action_gap.offline.configs import TrainingConfig, with_default
from action_gap.options import FLAG, option, whole


@dataclass(frozen=True, kw_only=True)
class PlannerConfig(TrainingConfig):
    steps: int = with_default("steps", 60_000)
    batch_size: int = with_default("batch_size", 128)
    hidden: tuple[int, ...] = with_default("hidden", (48, 48, 48, 48))
    support: int = option(150_000, whole(10, 5_000_000), "Most states to run value iteration on.")
    distill: bool = option(False, FLAG, "Keep a categorical value policy fitted to the planner's values instead.")
    noise: bool = option(True, FLAG, "Average over the system's noise, if it has any.")
    reduce: bool = option(True, FLAG, "Plan in only the features that bear on the gaps.")
