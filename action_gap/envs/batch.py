"""Several episodes stepped side by side. None restarts by itself, so no false transition can appear."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, Self

import gymnasium as gym
import numpy as np

from action_gap.data.masks import reordered
from action_gap.envs.action_masks import read_masks
from action_gap.envs.snapshots import HOW_TO_OFFER, Snapshot
from action_gap.errors import ActionGapError, DataError, brief
from action_gap.spec import Spec

CANNOT_COPY = (
    "This environment's state cannot be copied, so it has no counterfactuals ({}). "
    f"{HOW_TO_OFFER}, or pass --counterfactual none."
)
# Environments and wrappers from here give a seed only to NumPy's `default_rng`, which takes any size.
_TAKING_ANY_SEED = (
    "action_gap.",
    "gymnasium.wrappers.",
    *(f"gymnasium.envs.{family}." for family in ("box2d", "classic_control", "mujoco", "toy_text")),
)


class Batch(Protocol):
    capacity: int

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        """Start an episode for each seed, and return features [E, D] or pictures [E, ...]."""

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Step all unfinished episodes, `rows`: next features, reward, terminated, truncated."""

    def fork(self, rows: np.ndarray) -> Self:
        """An independent copy of those episodes, random state included. It lasts until the next fork."""

    def close(self) -> None: ...


class GymnasiumBatch:
    capacity = 64

    def __init__(self, make: Callable[[], gym.Env], spec: Spec) -> None:
        self._make = make
        self._spec = spec
        self._envs: list[gym.Env] = []
        self._spares: list[gym.Env] = []
        self.allowed: np.ndarray | None = None  # [E, A], if the environment gives masks

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        while len(self._envs) < len(seeds):
            self._envs.append(self._make())
        with blaming_environment():
            limit = seed_limit(self._envs[0])
            results = [env.reset(seed=seed % limit) for env, seed in zip(self._envs, seeds, strict=False)]
            observations, infos = zip(*results, strict=True)
            self.allowed = read_masks(infos, self._envs[0].action_space)
            return self._features(observations)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        ready = ready_actions(self._envs[0].action_space, actions)
        with blaming_environment():
            results = [self._envs[row].step(action) for row, action in zip(rows, ready, strict=True)]
            observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
            if self.allowed is not None:
                self.allowed[rows] = read_masks(infos, self._envs[0].action_space, expected=True)
            reward = np.array(rewards, np.float64).reshape(len(rows))
            if not np.isfinite(reward).all():
                raise not_finite("a reward")
            return self._features(observations), reward, np.array(terminated, bool), np.array(truncated, bool)

    def fork(self, rows: np.ndarray) -> Self:
        twin = copy.copy(self)
        twin.allowed = None if self.allowed is None else self.allowed[rows]
        twin._envs = self._at_least(self._spares, len(rows))
        try:
            for row, spare in zip(rows, twin._envs, strict=False):
                Snapshot.of(self._envs[row]).restore(spare)
        except Exception as error:
            raise DataError(CANNOT_COPY.format(brief(error))) from error
        return twin

    def _at_least(self, envs: list[gym.Env], count: int) -> list[gym.Env]:
        """`envs`, grown to that many instances that are ready for a snapshot."""
        while len(envs) < count:
            envs.append(self._make())
            with blaming_environment():
                envs[-1].reset(seed=0)
        return envs

    def close(self) -> None:
        for env in self._envs + self._spares:
            env.close()

    def _features(self, observations: Sequence[Any]) -> np.ndarray:
        with np.errstate(over="ignore"):
            features = np.array([self._spec.flatten(observation) for observation in observations], self._spec.dtype)
        if not np.isfinite(features).all():
            raise not_finite("an observation")
        return features


def seed_limit(env: gym.Env) -> int:
    """Its seeds must be below this. Other people's code often hands one to `RandomState`, or to a C `int`."""
    while type(env).__module__.startswith(_TAKING_ANY_SEED):
        if not isinstance(env, gym.Wrapper):
            return 2**64
        env = env.env
    return 2**31


def allowed_now(batch: Batch, rows: np.ndarray, spec: Spec) -> np.ndarray | None:
    """Which of the actions of `spec` [B, A] those episodes allow. None if the environment does not say."""
    if not isinstance(batch, GymnasiumBatch) or batch.allowed is None:
        return None
    return reordered(batch.allowed[rows], batch._spec.discrete_actions("A mask"), spec.discrete_actions("A mask"))


def ready_actions(space: gym.Space, actions: np.ndarray) -> Any:
    """Decoded actions [B, ...] in the very shape and type that the space asks for."""
    ready = actions.reshape(len(actions), *(space.shape or ())).astype(space.dtype)
    return ready.tolist() if isinstance(space, gym.spaces.Discrete) else ready


def not_finite(what: str) -> DataError:
    return DataError(f"The environment returned {what} that is not finite.")


@contextmanager
def blaming_environment() -> Iterator[None]:
    try:
        yield
    except ActionGapError:
        raise
    except Exception as error:
        raise DataError(f"The environment raised {type(error).__name__}: {brief(error)}.") from error
