"""The options of the learners that recover gaps from noisy logs. Reading them loads no neural backend."""

from dataclasses import dataclass

from action_gap.offline.configs import FitConfig, TrainingConfig
from action_gap.options import COUNT, Rule, option, several, whole

_LEARNER = Rule(str.lower, lambda name: isinstance(name, str) and name != "auto", "another learner's name", "NAME")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(TrainingConfig):
    steps: int = option(6_000, COUNT, "Gradient updates.")
    hidden: tuple[int, ...] = option((96, 96), several(whole(1, 16_384), 32), "Units in each hidden layer.")
    draws: int = option(32, whole(2, 1024), "Draws of noise that each action's value is averaged over.")


@dataclass(frozen=True, kw_only=True)
class AutoConfig(FitConfig):
    learners: tuple[str, ...] | None = option(
        None, several(_LEARNER, 32), "Learners to compare, the preferred first. [default: those that suit the data]"
    )
