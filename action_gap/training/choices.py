"""From what the user asked for to a learner's name and its checked config."""

from dataclasses import replace
from typing import Any

from action_gap.data.dataset import Dataset
from action_gap.data.memory import Memory
from action_gap.envs.tasks import usual_gamma
from action_gap.errors import UsageError
from action_gap.offline import LEARNERS, default_learner, learner_rule, learner_spelling, learners_that
from action_gap.offline.configs import PRESETS, FitConfig
from action_gap.options import anything, one_of, option
from action_gap.spec import Spec
from action_gap.training.own_learners import bring_in

CONFIGS = {name: LEARNERS[name].config for name in LEARNERS.built_in}
LEARNER_NAME = replace(anything("NAME"), parse=learner_spelling)  # checked later, as any may yet be registered
ALGO = option(
    None,
    LEARNER_NAME,
    f"The learner, or MODULE:NAME for your own. "
    f"[default: {default_learner(True)} for discrete actions, {default_learner(False)} for continuous]",
)
PRESET = option(None, one_of(*PRESETS), "The published recipe. Options that are given override it.")


def with_preset(algo: str | None, preset: str | None, options: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    if preset is None:
        return algo, options
    recipe = dict(PRESETS[one_of(*PRESETS).check("--preset", preset)])
    if algo not in (None, recipe["algo"]):
        raise UsageError(f"--preset {preset} is a recipe for --algo {recipe['algo']}. Leave one of them out.")
    return recipe.pop("algo"), recipe | options


def learner_config(algo: str, options: dict[str, Any], spec: Spec | None = None) -> FitConfig:
    learner = LEARNERS[algo]
    learner.config.refuse_unknown(list(options), f"--algo {algo}")
    if spec:
        by_actions = learner.config._defaults_for_actions(spec.discrete or bool(options.get("bins")), options)
        options = by_actions | learner.config._defaults_for(spec, options) | options
    config = learner.config(**options)
    if config.irresolution == "auto" and not learner.chooses_irresolution:
        able = " or ".join(learners_that(lambda other: other.chooses_irresolution))
        raise UsageError(f"Only --algo {able} can choose its own irresolution. Give a number.")
    return config


def learner_and_config(data: Memory | Dataset, algo: str | None, options: dict[str, Any]) -> tuple[str, FitConfig]:
    """Whatever was left open of the learner, gamma and the irresolution is taken from the data."""
    bring_in(algo)
    algo = learner_rule().check("--algo", algo or default_learner(data.spec.discrete or "bins" in options))
    config, metadata = learner_config(algo, options, data.spec), data.metadata
    usual = usual_gamma(metadata.environment, metadata.env_kwargs) if metadata.gamma in (None, 1) else metadata.gamma
    if metadata.reading and metadata.reading.arms:  # a study's stages are all paid by one outcome at the end
        usual = 1.0
    gamma: Any = usual if config.gamma is None else config.gamma
    return algo, replace(config, gamma=float(gamma), irresolution=config.irresolution or metadata.irresolution)
