"""Every agent's options. They stand apart from the agents so that `--help` need not load Keras."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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

_HIDDEN = several(whole(1, 16_384), 32)
_ROWS = whole(1, 2**20)
_ENVS = whole(1, 4096)
_ACTIVATION = one_of("relu", "tanh", "silu")
_SHARE = real(lambda share: 0 < share <= 1, "above 0 and at most 1")
_NOT_NEGATIVE = real(lambda value: value >= 0, "of 0 or more")
_NAMED = one_of("bellman", "al", "pal", "munchausen", "dau")
_NETWORK = "a Keras model, or a function of (inputs, outputs) that builds one. For pictures, `inputs` is their shape."
_OPERATOR = dataclasses.replace(_NAMED, accepts=lambda value: callable(value) or _NAMED.accepts(value))
_DEFAULT_WARMUP = 1000


def _again(owner: type, name: str, default: Any) -> Any:
    """An inherited option with another default."""
    inherited = next(field for field in dataclasses.fields(owner) if field.name == name)
    return dataclasses.field(default=default, metadata=inherited.metadata)


@dataclass(frozen=True, kw_only=True)
class AgentConfig(Options):
    steps: int = option(20_000, COUNT, "Environment steps, over all copies. The last rollout is played whole.")
    irresolution: int = option(1, COUNT, "Steps to hold each action.")
    gamma: float = option(0.98, FRACTION, "Discount per environment step.")
    envs: int = option(1, _ENVS, "Copies of the environment, stepped side by side.")
    rollout: int = option(8, _ROWS, "Decisions in each copy between rounds of learning.")
    hidden: tuple[int, ...] = option((64, 64), _HIDDEN, "Units in each hidden layer.")
    activation: str = option("relu", _ACTIVATION, "The hidden layers' activation.")
    batch_size: int = option(128, _ROWS, "Rows per gradient step. Pictures get 32.")
    lr: float = option(3e-3, POSITIVE, "Adam's learning rate at the start. Pictures get 0.001.")
    schedule: str = option("linear", one_of("linear", "constant"), "Whether the learning rate falls to 0.")
    scale_observations: bool = option(
        False, FLAG, "Standardise real features: as they come for ppo and trpo, else as in the warm-up."
    )
    eval_every: int | None = option(None, COUNT, "Steps between evaluations and checkpoints. [default: steps / 10]")
    eval_episodes: int = option(10, whole(0), "Greedy episodes in each evaluation.")
    seed: int = option(0, SEED, "The same seed gives the same weights on a CPU.")
    critic_network: Any = python_option(f"In place of the critics or the value baseline: {_NETWORK}")
    critic_optimizer: Any = python_option("A Keras optimizer in place of the critics' Adam.")

    @classmethod
    def defaults_for(cls, spec: Spec) -> dict[str, Any]:
        """Those that differ from the fields' own."""
        return {}

    def to_json(self) -> dict[str, Any]:
        """The user's own objects appear by name only."""
        plain = (bool, int, float, str, list, type(None))
        return {name: v if isinstance(v, plain) else type(v).__name__ for name, v in super().to_json().items()}


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(AgentConfig):
    warmup: int | None = option(
        None, COUNT, "Steps of uniform actions before learning. [default: 1,000, or a quarter of a short run]"
    )
    replay_size: int = option(1_000_000, COUNT, "Most decisions to keep for replay.")
    update_ratio: float = option(1.0, POSITIVE, "Gradient updates per decision. Pictures get 0.25.")
    polyak: float = option(0.02, _SHARE, "Step of the target networks per update.")
    value_scale: float | None = option(
        None, POSITIVE, "Critics are fitted to values times this. [default: from the warm-up's rewards]"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warmup is not None and self.warmup >= self.steps:
            raise UsageError(f"--warmup {self.warmup} would leave none of --steps {self.steps} for learning.")
        if self.replay_size < self.rollout * self.envs:
            raise UsageError(f"--replay-size must hold one rollout of all copies: {self.rollout * self.envs:,} rows.")

    @property
    def warmup_steps(self) -> int:
        return self.warmup or max(min(_DEFAULT_WARMUP, self.steps // 4), 1)


@dataclass(frozen=True, kw_only=True)
class ActorOptions(Options):
    actor_lr: float | None = option(None, POSITIVE, "The actor's learning rate. Where it has no default, --lr.")
    actor_network: Any = python_option(f"In place of the actor: {_NETWORK}")
    actor_optimizer: Any = python_option("A Keras optimizer in place of the actor's Adam.")


@dataclass(frozen=True, kw_only=True)
class DeterministicConfig(OffPolicyConfig, ActorOptions):
    noise: float = option(0.2, POSITIVE, "Spread of the exploration noise, in half action ranges.")
    noise_process: str = option("gaussian", one_of("gaussian", "ou"), "Independent noise, or Ornstein-Uhlenbeck.")
    ou_theta: float = option(0.15, _SHARE, "Share of the Ornstein-Uhlenbeck noise that fades each decision.")


@dataclass(frozen=True, kw_only=True)
class DdpgConfig(DeterministicConfig):
    pass


@dataclass(frozen=True, kw_only=True)
class Td3Config(DeterministicConfig):
    delay: int = option(2, COUNT, "Critic updates for each update of the actor and the targets.")
    target_noise: float = option(0.2, _NOT_NEGATIVE, "Spread of the noise on target actions, in half ranges.")
    noise_clip: float = option(0.5, _NOT_NEGATIVE, "Largest noise on a target action, in half ranges.")


@dataclass(frozen=True, kw_only=True)
class DpgConfig(DeterministicConfig):
    steps: int = _again(AgentConfig, "steps", 40_000)
    trace_decay: float = option(0.5, FRACTION, "Lambda: 0 bootstraps after one step, and 1 only where a trace ends.")
    trace_length: int = option(4, _ROWS, "Decisions in each replayed stretch.")
    value_loss_scale: float = option(1.0, POSITIVE, "Multiplies the critic's loss.")


@dataclass(frozen=True, kw_only=True)
class SacConfig(OffPolicyConfig, ActorOptions):
    temperature: float = option(0.2, POSITIVE, "Reward per nat of entropy: fixed, or where learning starts.")
    learn_temperature: bool = option(True, FLAG, "Tune the temperature towards the target entropy.")
    target_entropy: float | None = option(
        None, real(lambda value: True, "of nats"), "For actions mapped to [-1, 1]. [default: -1 a dimension]"
    )
    value_network: bool = option(False, FLAG, "The first version of SAC, which bootstraps from a V network.")


@dataclass(frozen=True, kw_only=True)
class SvgConfig(OffPolicyConfig, ActorOptions):
    activation: str = _again(AgentConfig, "activation", "silu")
    update_ratio: float = _again(OffPolicyConfig, "update_ratio", 0.5)
    noise: float = option(0.3, POSITIVE, "Spread of the exploration noise, in half action ranges.")
    horizon: float = option(3, HORIZON, "Decisions before a learned value takes over; inf uses no value.")
    model_hidden: tuple[int, ...] = option((64, 64), _HIDDEN, "Units in each hidden layer of the dynamics model.")
    max_gradient: float = option(1.0, POSITIVE, "Largest norm of the actor's gradient.")
    reward: Callable[..., Any] | None = python_option(
        "A function of states, actions and next states, in place of the learned reward."
    )


@dataclass(frozen=True, kw_only=True)
class DqnConfig(OffPolicyConfig):
    steps: int = _again(AgentConfig, "steps", 100_000)
    gamma: float = _again(AgentConfig, "gamma", 0.99)
    rollout: int = _again(AgentConfig, "rollout", 16)
    update_ratio: float = _again(OffPolicyConfig, "update_ratio", 0.5)
    operator: Any = option("bellman", _OPERATOR, "The operator that makes the targets.")
    double: bool = option(True, FLAG, "Double Q: the online network picks the next action.")
    alpha: float | None = option(
        None, BELOW_ONE, "Gaps widen by 1 / (1 - alpha). [default: 0.5 for al and pal, 0.9 for munchausen]"
    )
    tau: float = option(0.03, POSITIVE, "Munchausen's temperature, in reward units.")
    l0: float = option(-1.0, real(lambda floor: floor <= 0, "of 0 or below"), "Floor of Munchausen's log-policy term.")
    dt: float = option(0.5, POSITIVE, "The time of one decision, in dau's Q = V + dt A.")
    epsilon: float = option(0.05, FRACTION, "Final chance that a decision is uniformly random.")
    epsilon_decay: float = option(0.2, _SHARE, "Share of the run over which that chance falls from 1.")
    frames: int = frames_option()

    @classmethod
    def defaults_for(cls, spec: Spec) -> dict[str, Any]:
        if not spec.picture:
            return {}
        return {
            "hidden": usual_hidden(spec),
            "batch_size": 32,
            "lr": 1e-3,
            "update_ratio": 0.25,
            "scale_observations": True,
        }


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(AgentConfig):
    steps: int = _again(AgentConfig, "steps", 100_000)
    envs: int = _again(AgentConfig, "envs", 8)
    rollout: int = _again(AgentConfig, "rollout", 125)
    activation: str = _again(AgentConfig, "activation", "silu")
    scale_observations: bool = _again(AgentConfig, "scale_observations", True)
    trace_decay: float = option(0.7, FRACTION, "Lambda: 0 bootstraps after one step, and 1 only where a trace ends.")
    log_std: float = option(
        0.0, real(lambda value: -20 <= value <= 2, "from -20 to 2"), "The Gaussian's log-std, in half action ranges."
    )
    learn_std: bool = option(True, FLAG, "Learn the log-std from there, or keep it fixed.")
    entropy: float = option(0.0, _NOT_NEGATIVE, "Weight of the entropy bonus.")
    baseline: str = option("adam", one_of("adam", "lbfgs"), "How the value baseline is fitted.")
    baseline_epochs: int = option(10, COUNT, "Adam's passes over each rollout.")
    baseline_iterations: int = option(10, COUNT, "L-BFGS's iterations on each rollout.")
    baseline_l2: float = option(1e-5, _NOT_NEGATIVE, "Weight of the squares of the baseline's kernels.")
    baseline_mix: float = option(1.0, _SHARE, "Share of the new returns in a target; the rest is the old prediction.")
    time_feature: bool = option(False, FLAG, "Tell the baseline what share of the time limit has passed.")
    actor_network: Any = python_option(f"In place of the actor: {_NETWORK}")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rollout * self.envs < 2:
            raise UsageError("Advantages are standardised over a rollout, so raise --rollout or --envs above 1.")
        if self.baseline == "lbfgs" and self.critic_optimizer is not None:
            raise UsageError("L-BFGS fits this baseline, so critic_optimizer would go unused. Leave one of them out.")


@dataclass(frozen=True, kw_only=True)
class PpoConfig(OnPolicyConfig, ActorOptions):
    rollout: int = _again(AgentConfig, "rollout", 96)
    actor_lr: float | None = _again(ActorOptions, "actor_lr", 1e-3)
    epochs: int = option(10, COUNT, "The actor's passes over each rollout.")
    surrogate: str = option("clip", one_of("clip", "kl"), "Clip the likelihood ratio, or adapt a KL penalty.")
    clip: float = option(0.2, POSITIVE, "How far from 1 a ratio may profit.")
    target_kl: float = option(0.01, POSITIVE, "The KL of one round that the penalty aims for.")
    hinge: float = option(1000.0, _NOT_NEGATIVE, "Weight of the squared KL above twice the target.")
    max_gradient: float = option(0.5, POSITIVE, "Largest norm of the actor's gradient.")


@dataclass(frozen=True, kw_only=True)
class TrpoConfig(OnPolicyConfig):
    gamma: float = _again(AgentConfig, "gamma", 0.96)
    trace_decay: float = _again(OnPolicyConfig, "trace_decay", 0.5)
    entropy: float = _again(OnPolicyConfig, "entropy", 0.01)
    max_kl: float = option(0.01, POSITIVE, "Largest mean KL of one step.")
    damping: float = option(0.1, _NOT_NEGATIVE, "Added to the diagonal of the Fisher matrix.")
    cg_steps: int = option(10, COUNT, "Steps of conjugate gradient.")
    backtracks: int = option(10, COUNT, "Step lengths to try, each 0.8 of the last.")
