from dataclasses import dataclass

from action_gap.offline.configs import TrainingConfig, with_default
from action_gap.options import option, whole


@dataclass(frozen=True, kw_only=True)
class ModelConfig(TrainingConfig):
    steps: int = with_default("steps", 6_000)
    hidden: tuple[int, ...] = with_default("hidden", (96, 96))
    draws: int = option(32, whole(2, 1024), "Draws of noise that each action's value is averaged over.")
