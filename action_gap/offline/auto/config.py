from dataclasses import dataclass

from action_gap.offline.configs import FitConfig
from action_gap.options import Rule, option, several

_LEARNER = Rule(str.lower, lambda name: isinstance(name, str) and name != "auto", "another learner's name", "NAME")


@dataclass(frozen=True, kw_only=True)
class AutoConfig(FitConfig):
    learners: tuple[str, ...] | None = option(
        None, several(_LEARNER, 32), "Learners to compare, the preferred first. [default: those that suit the data]"
    )
