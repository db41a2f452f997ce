"""Learners that fit a policy to a dataset, by name. Importing this package loads no neural backend."""

from collections.abc import Callable
from typing import Any

from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError
from action_gap.offline import configs
from action_gap.offline.auto.config import AutoConfig
from action_gap.offline.interface import Learner, mask_objection, objection
from action_gap.offline.model.config import ModelConfig
from action_gap.offline.planner.config import PlannerConfig
from action_gap.offline.trees.config import TreesConfig
from action_gap.options import Rule
from action_gap.registry import Registry
from action_gap.spec import Spec


def _neural(function: str, config: type[configs.FitConfig], **abilities: Any) -> Learner:
    usual: dict[str, Any] = {"neural": True, "streams": True, "durations": True, "masks": True, "centers": True}
    usual["pictures"] = True
    return Learner(f"{__name__}.{function}", config, **usual | abilities)


def _plain(function: str, config: type[configs.FitConfig] = configs.FitConfig, **abilities: Any) -> Learner:
    return Learner(f"{__name__}.{function}", config, durations=True, masks=True, uses_held_out=False, **abilities)


_EITHER = ("discrete", "continuous")
_ON_FEATURES: dict[str, Any] = {"streams": False, "pictures": False}
_BUILT_IN = {
    "fqi": _neural("operators:fit_fqi", configs.FqiConfig),
    "regression": _neural("regression:fit", configs.RegressionConfig),
    "al": _neural("operators:fit_al", configs.AdvantageConfig),
    "pal": _neural("operators:fit_pal", configs.PalConfig),
    "munchausen": _neural("operators:fit_munchausen", configs.MunchausenConfig),
    "dau": _neural("operators:fit_dau", configs.DauConfig),
    "pfqi": _neural("pfqi:fit", configs.PfqiConfig, repeats=True, chooses_irresolution=True),
    "planner": _neural(
        "planner.fitting:fit", PlannerConfig, repeats=True, durations=False, uses_held_out=False, **_ON_FEATURES
    ),
    "model": _neural("model.fitting:fit", ModelConfig, actions=_EITHER, **_ON_FEATURES),
    "auto": _neural("auto.fitting:fit", AutoConfig, actions=_EITHER, repeats=True, uses_held_out=False, **_ON_FEATURES),
    "tabular": _plain("table:fit", real_features=False, centers=True),
    "trees": _plain("trees.fitting:fit", TreesConfig, centers=True),
    "effects": _plain("effects:fit", sequences=False),
    "bc": _neural("bc:fit", configs.BcConfig, actions=_EITHER, centers=False),
    "cql": _neural("cql:fit", configs.CqlConfig, actions=_EITHER),
    "bcq": _neural("bcq:fit", configs.BcqConfig),
    "td3bc": _neural("td3bc:fit", configs.Td3BcConfig, actions=("continuous",), pictures=False),
    "iql": _neural("iql:fit", configs.IqlConfig, actions=_EITHER),
    "rebrac": _neural("rebrac:fit", configs.RebracConfig, actions=("continuous",), pictures=False),
}
# Arguments of `fit`, flags of its command and keys of a study's grid, which no learner's option may hide.
_RESERVED = {
    *("dataset", "memory", "algo", "preset", "eval_dataset", "holdout", "max_memory", "device", "out", "resume"),
    *("checkpoint_seconds", "force", "json", "help", "label", "agent", "learner", "as_json", "workers", "backend"),
    *("eval_every", "eval_episodes", "env", "env_kwargs", "oracle", "truth", "rollouts", "rollout_states", "callbacks"),
}


def _check(name: str, learner: Any) -> None:
    if not isinstance(learner, Learner):
        raise UsageError(f"The learner {name} must be an action_gap.Learner, not {type(learner).__name__}.")
    if taken := sorted(_RESERVED.intersection(learner.config.__dataclass_fields__)):
        raise UsageError(f"The learner {name} has an option named {taken[0]}, which fit itself uses. Rename it.")


LEARNERS: Registry[Learner] = Registry("learner", "actiongap.learners", _check, _BUILT_IN)


def register_learner(name: str, learner: Learner) -> None:
    """Make a learner of your own available to `fit`, `learn` and `sweep` in this process, and to its workers.

    A package makes one available everywhere with an entry point in the group `actiongap.learners`.

    Args:
        name: What `algo` calls it: small letters, digits, `_`, `-` and points. It cannot be a built-in name.
        learner: Its function, options and abilities.
    """
    LEARNERS.register(name, learner)


def learner_spelling(name: str) -> str:
    """Letter case matters only in `module:NAME`."""
    return name if ":" in name else name.lower()


def learner_rule() -> Rule:
    """For the name of a learner that is available now."""
    return Rule(learner_spelling, LEARNERS.__contains__, "one of " + ", ".join(LEARNERS), "NAME")


def default_learner(discrete: bool) -> str:
    return "fqi" if discrete else "iql"


def learners_that(test: Callable[[Learner], bool]) -> list[str]:
    return [name for name, learner in LEARNERS.working().items() if test(learner)]


def suitable_learners(data: Spec | Memory) -> list[str]:
    return learners_that(lambda learner: objection(learner, data) is None)


def refuse_unsuitable(name: str, data: Spec | Memory) -> None:
    if reason := objection(LEARNERS[name], data):
        others = suitable_learners(data)
        if isinstance(data, Memory):
            others = [other for other in others if not mask_objection(LEARNERS[other], data)]
        raise DataError(f"--algo {name} {reason}. {alternatives(others)}")


def refuse_ignored_masks(name: str, rows: Memory) -> None:
    if reason := mask_objection(LEARNERS[name], rows):
        others = [other for other in suitable_learners(rows) if LEARNERS[other].masks]
        raise DataError(f"--algo {name} {reason}. {alternatives(others)}")


def alternatives(names: list[str]) -> str:
    """The way out, as a sentence."""
    if not names:
        return "No other learner suits this data."
    return f"Use --algo {names[0]}" + (f", or one of {', '.join(names[1:])}." if names[1:] else ".")
