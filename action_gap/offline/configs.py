"""Learners' options. They stand apart from the learners so that `--help` need not load Keras.

A learner that has a folder keeps its own options in the `config.py` there.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from action_gap.data.binning import BINS
from action_gap.data.downsampling import MIXED
from action_gap.data.memory import HORIZON
from action_gap.errors import UsageError
from action_gap.options import (
    BELOW_ONE,
    COUNT,
    FLAG,
    FRACTION,
    POSITIVE,
    SEED,
    Options,
    one_of,
    option,
    python_option,
    real,
    several,
    whole,
)
from action_gap.picture_layout import frames_option, usual_hidden
from action_gap.spec import Spec
from action_gap.wording import flag_name

MEMBERS = whole(2, 200)
_LAYERS = several(whole(1, 16_384), 32)
_NOT_NEGATIVE = real(lambda value: value >= 0, "of 0 or above")
_POLYAK = real(lambda rate: 0 < rate <= 1, "above 0 and at most 1")
_LONG_FIT, _PICTURE_BACKUPS = 50_000, 100
_STEADIER = f"Pictures get {_PICTURE_BACKUPS} / steps, from 0.005 to 0.05."
_SLOWER = f"Past 10,000 steps the default falls, to a tenth at {_LONG_FIT:,}."
_CONSTANT = f"From {_LONG_FIT:,} steps, td3bc, rebrac and continuous cql get constant."
_GLOROT = f"From {_LONG_FIT:,} steps, an actor with critics gets glorot."


@dataclass(frozen=True, kw_only=True)
class FitConfig(Options):
    """The options that every learner has. A learner's own config is a frozen dataclass derived from this one.

    `fit` replaces a gamma or an irresolution of None with the dataset's before a learner sees it.
    """

    irresolution: Any = option(
        None,
        COUNT.or_word("auto", "auto"),
        "Steps to hold each action, or auto for pfqi to choose. [default: the dataset's]",
    )
    gamma: Any = option(
        None,
        FRACTION,
        "Discount per environment step. [default: 0.99; a downsampled dataset's or noisy task's own; "
        "1 for a table imported with --stage]",
    )
    mixed: str = option("error", MIXED, "What to do with windows whose action changes.")
    bins: int | None = option(None, BINS, "Cut each continuous action into this many even levels.")
    min_support: float | None = option(
        None,
        BELOW_ONE,
        "Never pick a discrete action that the logs take with a smaller chance in such states; 0 turns this off. "
        "[default: 0.01, or less with over 25 actions]",
    )
    guards: bool = option(
        True,
        FLAG,
        "Keep values to what the logs bear out, keep the weights that did best on held-out episodes, and take a large "
        "constant out of the rewards. Without guards, a learner trains as published.",
    )
    members: int | None = option(
        None, MEMBERS, "Fit this many times, each to half of the episodes, so that gaps get intervals. 8 is usual."
    )
    frames: int = frames_option()
    seed: int = option(0, SEED, "The same seed gives the same weights on a CPU.")

    @classmethod
    def _defaults_for(cls, spec: Spec, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those that differ from the fields' own, beside the options that are `given`."""
        return {}

    @classmethod
    def _defaults_for_actions(cls, discrete: bool, given: Mapping[str, Any]) -> dict[str, Any]:
        """The same for a kind of action. Any `given` option that is for the other kind is refused."""
        return {}


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(FitConfig):
    steps: int = option(20_000, COUNT, "Gradient updates.")
    batch_size: int = option(256, whole(1, 2**20), "Rows per update, drawn with replacement. Pictures get 32.")
    lr: float = option(5e-3, POSITIVE, "Adam's learning rate at the start. Pictures get 0.001.")
    hidden: tuple[int, ...] = option((64, 64, 64), _LAYERS, "Units in each hidden layer.")

    @classmethod
    def _defaults_for(cls, spec: Spec, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"hidden": usual_hidden(spec), "batch_size": 32, "lr": 1e-3} if spec.picture else {}

    @classmethod
    def _steps_of(cls, given: Mapping[str, Any]) -> int:
        """For defaults that follow the length of a fit, which are settled before the options are checked."""
        return COUNT.check("--steps", given.get("steps", cls.steps))


@dataclass(frozen=True, kw_only=True)
class ValueConfig(TrainingConfig):
    embedding: str = option("standard", one_of("soft-hot", "standard", "none"), "How real features enter the network.")
    loss: str = option("l2", one_of("l2", "l1"), "L2 fits the mean target, and L1 the median.")
    schedule: str = option("cosine", one_of("cosine", "constant"), f"How the learning rate changes. {_CONSTANT}")
    beta2: float = option(0.99, BELOW_ONE, "Adam's decay of squared gradients.")
    init: str = option("wide", one_of("wide", "glorot"), f"The first layer's initial weights. {_GLOROT}")
    trace_every: int | None = option(None, COUNT, "Updates between rows of metrics.csv. [default: steps / 40]")
    network: Any = python_option(
        "A Keras model to train a copy of in place of the --hidden layers, or a function of (inputs, outputs) that "
        "builds one. For pictures, `inputs` is their shape."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.network is None or callable(self.network)):
            raise UsageError("network must be a Keras model, or a function of (inputs, outputs) that returns one.")


@dataclass(frozen=True, kw_only=True)
class RegressionConfig(ValueConfig):
    horizon: float = option(float("inf"), HORIZON, "Decisions whose rewards are summed.")
    steps: int = option(8_000, COUNT, "Gradient updates.")


@dataclass(frozen=True, kw_only=True)
class BootstrapConfig(ValueConfig):
    hidden: Any = option(
        None, _LAYERS, "Units in each hidden layer. [default: 64,64,64, and a fourth layer where rows are plentiful]"
    )
    polyak: float = option(0.05, _POLYAK, f"Step of the target network per update. {_STEADIER}")
    double: bool = option(False, FLAG, "Double Q: the online network picks the next action.")
    n_step: int = option(1, whole(1, 1000), "Logged rewards that a target sums before it turns to a state's value.")

    @classmethod
    def _defaults_for(cls, spec: Spec, given: Mapping[str, Any]) -> dict[str, Any]:
        """Pictures come in small batches, whose noise a quick target network turns into values that run away."""
        defaults = super()._defaults_for(spec, given)
        if spec.picture:
            steps = cls._steps_of(given)
            defaults["polyak"] = float(np.clip(_PICTURE_BACKUPS / steps, cls.polyak / 10, cls.polyak))
        return defaults


@dataclass(frozen=True, kw_only=True)
class FqiConfig(BootstrapConfig):
    operator: Callable[..., Any] | None = python_option(
        "Your own function from values, next values and transitions to targets."
    )


@dataclass(frozen=True, kw_only=True)
class AdvantageConfig(BootstrapConfig):
    alpha: float = option(0.5, BELOW_ONE, "How much the operator widens gaps: by 1 / (1 - alpha).")


def _one_step() -> Any:
    rule = replace(COUNT, accepts=lambda count: count == 1, wanted="1, as this learner repeats an action one step on")
    return option(1, rule, "Only 1.")


@dataclass(frozen=True, kw_only=True)
class PalConfig(AdvantageConfig):
    n_step: int = _one_step()


@dataclass(frozen=True, kw_only=True)
class MunchausenConfig(BootstrapConfig):
    alpha: float = option(0.9, BELOW_ONE, "How much the operator widens gaps: by 1 / (1 - alpha).")
    tau: float = option(0.03, POSITIVE, "Temperature, in reward units.")
    l0: float = option(
        -1.0, real(lambda floor: floor <= 0, "of 0 or below"), "Floor of the log-policy term, in reward units."
    )


@dataclass(frozen=True, kw_only=True)
class DauConfig(BootstrapConfig):
    dt: float = option(0.5, POSITIVE, "The time of one decision, in Q = V + dt A.")


@dataclass(frozen=True, kw_only=True)
class PfqiConfig(BootstrapConfig):
    candidates: tuple[int, ...] = option(
        (1, 2, 4, 8), several(whole(1, 256), 16), "Multiples of the data's irresolution for --irresolution auto to try."
    )
    n_step: int = _one_step()


def with_default(name: str, default: Any) -> Any:
    """One of the options above, with its rule and help and another default."""
    metadata = BootstrapConfig.__dataclass_fields__[name].metadata
    return option(default, metadata["rule"], metadata["help"])


@dataclass(frozen=True, kw_only=True)
class BcConfig(TrainingConfig):
    steps: int = with_default("steps", 5_000)
    lr: float = with_default("lr", 3e-3)
    hidden: tuple[int, ...] = with_default("hidden", (64, 64))
    schedule: str = with_default("schedule", "cosine")
    init: str = with_default("init", "wide")


NetworkConfig = BcConfig | ValueConfig


@dataclass(frozen=True, kw_only=True)
class BcqConfig(BootstrapConfig):
    double: bool = with_default("double", True)
    threshold: float = option(0.3, FRACTION, "Allow actions at least this likely, relative to the likeliest.")


@dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(BcConfig):
    steps: int = with_default("steps", 10_000)
    lr: float = option(3e-3, POSITIVE, f"Adam's learning rate at the start. {_SLOWER}")
    polyak: float = option(0.05, _POLYAK, f"Step of the target networks per update. {_SLOWER}")
    n_step: int = with_default("n_step", 1)

    @classmethod
    def _defaults_for_actions(cls, discrete: bool, given: Mapping[str, Any]) -> dict[str, Any]:
        """Our defaults suit a brief fit. A long one gets the papers' weights and rates, which are a tenth of ours."""
        steps = cls._steps_of(given)
        slower = float(np.interp(steps, (cls.steps, _LONG_FIT), (1, 10)))
        published = {"init": "glorot", "schedule": "constant"} if steps >= _LONG_FIT else {}
        return {"lr": cls.lr / slower, "polyak": cls.polyak / slower, **published}


@dataclass(frozen=True, kw_only=True)
class Td3BcConfig(ActorCriticConfig):
    alpha: float = option(2.5, _NOT_NEGATIVE, "Weight of the critic against cloning; 0 is cloning alone.")


@dataclass(frozen=True, kw_only=True)
class RebracConfig(ActorCriticConfig):
    hidden: tuple[int, ...] = with_default("hidden", (64, 64, 64))
    actor_beta: float = option(0.01, _NOT_NEGATIVE, "Weight of the actor's squared distance from the logged action.")
    critic_beta: float | None = option(
        None,
        _NOT_NEGATIVE,
        "Weight of that distance at the next state in targets, in reward units. [default: 0.01 of a typical reward]",
    )


@dataclass(frozen=True, kw_only=True)
class EitherActionsConfig(BootstrapConfig):
    """For a learner that fits a value network to discrete actions, and an actor and critics to continuous ones."""

    _DISCRETE_ONLY = ("embedding", "loss", "beta2", "network", "double")
    _CONTINUOUS_ONLY: ClassVar[tuple[str, ...]] = ()

    steps: int = option(TrainingConfig.steps, COUNT, "Gradient updates. Continuous actions get td3bc's default.")
    lr: float = option(TrainingConfig.lr, POSITIVE, "Adam's first rate. Continuous actions get td3bc's default.")
    polyak: float = option(0.05, _POLYAK, f"Step of the target networks. {_STEADIER} Continuous actions get td3bc's.")
    hidden: Any = option(None, _LAYERS, "Units in each hidden layer. [default: fqi's, or td3bc's if continuous]")

    @classmethod
    def _defaults_for_actions(cls, discrete: bool, given: Mapping[str, Any]) -> dict[str, Any]:
        unused, kind = (cls._CONTINUOUS_ONLY, "continuous") if discrete else (cls._DISCRETE_ONLY, "discrete")
        if name := next((name for name in unused if name in given), None):
            raise UsageError(f"With this learner, {flag_name(name)} applies only to {kind} actions. Leave it out.")
        if discrete:
            return {}
        rates = ActorCriticConfig._defaults_for_actions(discrete, given)
        return {"steps": ActorCriticConfig.steps, "hidden": ActorCriticConfig.hidden, **rates}


@dataclass(frozen=True, kw_only=True)
class CqlConfig(EitherActionsConfig):
    _CONTINUOUS_ONLY = ("action_samples",)

    loss: str = option("l2", one_of("l2"), "Only l2, which the penalty is weighed against.")
    alpha: float | None = option(
        None,
        _NOT_NEGATIVE,
        "Weight of the penalty, in reward units. [default: a typical reward; a tenth for discrete tasks of features]",
    )
    action_samples: int = option(
        10, whole(1, 1000), "Continuous actions that the penalty draws for a row from each of its three sources."
    )


@dataclass(frozen=True, kw_only=True)
class IqlConfig(EitherActionsConfig):
    _CONTINUOUS_ONLY = ("max_weight",)

    expectile: float = option(
        0.7,
        real(lambda value: 0 < value < 1, "between 0 and 1"),
        "0.5 values the behaviour, and near 1 its best actions.",
    )
    beta: Any = option(
        None,
        _NOT_NEGATIVE,
        "Inverse temperature, per typical advantage; 0 is cloning alone. "
        "[default: 3; discrete actions are chosen by value alone]",
    )
    # The paper's 100 gives half of all the weight to the one row in a hundred whose advantage is noisiest.
    max_weight: float = option(10.0, POSITIVE, "The most that one row counts in the actor's loss.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.double:
            raise UsageError("iql picks no next action, so --double does not apply. Leave it out.")

    @classmethod
    def _defaults_for_actions(cls, discrete: bool, given: Mapping[str, Any]) -> dict[str, Any]:
        # The paper's actor has a decaying rate, however long the fit.
        continuous = {} if discrete else {"beta": 3.0, "schedule": "cosine"}
        return super()._defaults_for_actions(discrete, given) | continuous


PRESETS: dict[str, dict[str, Any]] = {
    "reference": {
        "algo": "regression",
        "horizon": 1,
        "gamma": 1.0,
        "embedding": "soft-hot",
        "hidden": (512, 256),
        "init": "glorot",
        "loss": "l2",
        "lr": 1e-4,
        "schedule": "constant",
        "beta2": 0.999,
        "batch_size": 1000,
        "steps": 200,
        "trace_every": 10,
        "min_support": 0.0,
        "guards": False,
    }
}
