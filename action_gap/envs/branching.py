"""Starting an environment again and again from given states, each time with the random numbers of a chosen seed."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.pendulum import PendulumEnv

from action_gap.envs import pendulum
from action_gap.envs.batch import GymnasiumBatch, blaming_environment, ready_actions
from action_gap.envs.snapshots import HOW_TO_OFFER, Snapshot
from action_gap.envs.tasks import Task
from action_gap.envs.trials import copies_faithfully, reacts_to_limit
from action_gap.envs.wrappers import with_limits
from action_gap.errors import DataError, brief

Setter = Callable[[Any, np.ndarray], None]  # the unwrapped environment, and features [D]
Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]  # features [1, D] and any mask, to an action [1, ...]

_TRIAL_STEPS, _MOST_TRIAL_STEPS = 300, 2000


class Branches(GymnasiumBatch):
    """Episodes with no time limit, since a value runs on past one. A limit stays only if a wrapper acts on it."""

    capacity = 256

    def __init__(self, task: Task) -> None:
        keeps_limit = reacts_to_limit(task.make, task.spec)
        super().__init__(task.make if keeps_limit else lambda: with_limits(task.make(), None), task.spec)
        self._id = task.id
        self.time_limit = task.time_limit
        self._generators: list[Any] = []
        self._positions: list[str] = []

    def state_setter(self, act: Act) -> Setter | None:
        """A way to put the environment in the state that an observation shows, if one passes two trials.

        One acts at random and one as the policy does, since either may reach hidden state that the other does not.
        """
        core = self._make().unwrapped
        core.reset(seed=0)
        setters = [_attribute_setter(name) for name in ("state", "s") if hasattr(core, name)]
        setters += [_set_by_state_of] if hasattr(core, "state_of") else []
        setters = [_set_pendulum] if isinstance(core, PendulumEnv) else setters
        return next((s for s in setters if self._sets_whole_state(s, None) and self._sets_whole_state(s, act)), None)

    def start_at(self, setter: Setter, features: np.ndarray, seeds: Sequence[int]) -> None:
        self.reset(seeds)
        cores = [env.unwrapped for env in self._envs[: len(seeds)]]
        for core, state in zip(cores, features, strict=True):
            setter(core, state)
        self._watch([core.np_random for core in cores])

    def snapshot(self, row: int) -> Snapshot:
        """Of that episode as it stands. Freeze it to keep it for `start_from`."""
        return Snapshot.of(self._envs[row])

    def refuse_uncopyable(self) -> None:
        try:
            if copies_faithfully(self._make, self._spec):
                return
            reason = "a copy and its original with one seed differ"
        except Exception as error:
            reason = brief(error)
        raise DataError(
            f"Rollouts need an environment whose state can be set or copied, and {self._id} allows neither ({reason}). "
            f"{HOW_TO_OFFER}, and let it draw only from its own generator, `self.np_random`."
        )

    def start_from(self, snapshots: Sequence[Snapshot], seeds: Sequence[int]) -> None:
        """Every generator inside a copy is seeded anew, or each copy would relive one and the same future."""
        starts = zip(snapshots, self._at_least(self._envs, len(seeds)), seeds, strict=False)
        with blaming_environment():
            self._watch([generator for snapshot, env, seed in starts for generator in snapshot.restore(env, seed)])

    def drew_random_numbers(self) -> bool:
        """Whether any episode has, since it started."""
        return list(map(_position, self._generators)) != self._positions

    def _watch(self, generators: list[Any]) -> None:
        self._generators, self._positions = generators, list(map(_position, generators))

    def _sets_whole_state(self, setter: Setter, act: Act | None) -> bool:
        """Whether fresh episodes, set to each state of a walk, take the very step that the walk takes."""
        walker, follower, time = self._make(), self._make(), 0
        walker.action_space.seed(0)
        with blaming_environment():
            for step in range(_MOST_TRIAL_STEPS):
                if not time and step >= _TRIAL_STEPS:
                    break
                if not time:
                    seen, info = walker.reset(seed=step)
                mask = None if (flags := info.get("action_mask")) is None else np.asarray(flags, np.int8)
                if act is None:
                    action = walker.action_space.sample(*([] if mask is None else [mask]))
                else:
                    features = np.array([self._spec.flatten(seen)], self._spec.dtype)
                    action = ready_actions(
                        walker.action_space, act(features, None if mask is None else mask[None] > 0)
                    )[0]
                walker.unwrapped.np_random = np.random.default_rng(step)
                reached, reward, terminated, truncated, info = walker.step(action)
                walked = np.array([*self._spec.flatten(reached).flat, reward, terminated])
                for seed in (2 * step + _MOST_TRIAL_STEPS, 2 * step + _MOST_TRIAL_STEPS + 1):
                    try:
                        follower.reset(seed=seed)
                        setter(follower.unwrapped, self._spec.flatten(seen))
                        follower.unwrapped.np_random = np.random.default_rng(step)
                        twin_reached, twin_reward, twin_terminated, *_ = follower.step(action)
                    except Exception:  # the attribute is not the observation
                        return False
                    followed = np.array([*self._spec.flatten(twin_reached).flat, twin_reward, twin_terminated])
                    if not np.allclose(walked, followed, rtol=1e-4, atol=1e-5):
                        return False
                seen, time = reached, 0 if terminated or truncated else (time + 1) % self.time_limit
        return True


def _attribute_setter(name: str) -> Setter:
    def set_attribute(core: Any, features: np.ndarray) -> None:
        old = np.asarray(getattr(core, name))
        state = features.astype(old.dtype).reshape(old.shape)
        setattr(core, name, state if old.ndim else state.item())

    return set_attribute


def _set_by_state_of(core: Any, features: np.ndarray) -> None:
    core.state = core.state_of(features)


def _set_pendulum(core: Any, features: np.ndarray) -> None:
    core.state = pendulum.phase(features[None])[0]


def _position(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(generator.getstate() if isinstance(generator, random.Random) else generator.get_state())
