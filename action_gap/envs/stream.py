"""The environments that an agent trains in: stepped in turn, each restarted as soon as its episode ends."""

import copy
import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import FrameStackObservation

from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.transitions import Transitions
from action_gap.envs.action_masks import read_masks, refuse_dead_ends
from action_gap.envs.batch import blaming_environment, not_finite, ready_actions, seed_limit
from action_gap.envs.collector import AGENT_STREAM, Step, episode_seeds, joined
from action_gap.envs.tasks import Task
from action_gap.envs.wrappers import layers
from action_gap.pictures import Pictures, Reel, Stacking
from action_gap.spec import ContinuousActions

# Features [E, D] and the steps [E] since each episode began, to actions and their log-probabilities.
# Only if the environment has masks, the keyword `allowed` holds them, [E, A].
Explore = Callable[..., tuple[np.ndarray, np.ndarray]]

# Steps logged as Python objects before they are joined into arrays, which take far less room.
_LOOSE_STEPS = 4096


class Rollout(NamedTuple):
    """T decisions in E environments, [T, E, ...]. `steps` has the actions as clipped, and `drawn` as chosen."""

    steps: Transitions
    drawn: np.ndarray
    log_probability: np.ndarray
    age: np.ndarray
    allowed: np.ndarray | None = None
    next_allowed: np.ndarray | None = None


class Stream:
    """`count` copies of a task, each holding a decision for `hold` steps or until its episode ends.

    The environment's masks are followed, and a hold also ends when its action is forbidden.

    With pictures, a decision sees those of the last `frames` decisions.

    `steps` counts environment steps over all copies, and `returns` gains each finished episode's plain sum.
    Scalars stay in Python: for a handful of environments, that is several times faster than NumPy.
    """

    def __init__(
        self, task: Task, count: int, hold: int, gamma: float, seed: int, record: bool = False, frames: int = 1
    ) -> None:
        self.task, self.spec = task, task.spec.stacked(frames, hold)
        self.time_limit = task.time_limit
        self.steps = 0
        self.returns: list[float] = []
        self._hold, self._gamma, self._seed, self._record = hold, float(gamma), seed, record
        self._bounds = self.spec.actions.bounds if isinstance(self.spec.actions, ContinuousActions) else None
        self._envs, self._action_space = [task.make() for _ in range(count)], task.sample.action_space
        self._seed_limit = seed_limit(task.sample)
        self._episodes, self._ages, self._earned, self._started = [0] * count, [0] * count, [0.0] * count, 0
        self._features = np.empty((count, *self.spec.shape), self.spec.dtype)
        picture = self.spec.picture
        self._recent = [deque[np.ndarray](maxlen=picture.span if picture else 1) for _ in range(count)]
        self._reel = Reel(picture.shape, picture.dtype) if picture else None
        self._taken: list[list[Any]] = [[] for _ in range(count)]  # each open episode's actions, a decision each
        self._joined: list[Step] = []
        self._loose: list[tuple[Any, ...]] = []
        self._reads_masks, self._allowed = True, dict[int, np.ndarray]()
        with blaming_environment():
            for row in range(count):
                self._restart(row)

    @property
    def masked(self) -> bool:
        return bool(self._allowed)

    @property
    def stacking(self) -> Stacking:
        """How the environment itself stacks its pictures, as far as its wrappers tell."""
        sizes = [each.stack_size for each in layers(self.task.sample) if isinstance(each, FrameStackObservation)]
        return Stacking(sizes[-1]) if sizes and sizes[-1] == self.task.spec.shape[0] else Stacking()

    def play(self, decisions: int, explore: Explore) -> Rollout:
        left, reached = np.empty((2, decisions, *self._features.shape), self.spec.dtype)
        choices, outcomes, offered, following = [], [], [], list[np.ndarray]()
        for time in range(decisions):
            left[time], ages = self._features, self._ages.copy()
            if self.masked:
                offered.append(np.array(list(self._allowed.values())))
                refuse_dead_ends(offered[-1])
                drawn, log_probability = explore(left[time], ages, allowed=offered[-1])
            else:
                drawn, log_probability = explore(left[time], ages)
            actions = drawn
            if self._bounds:
                actions = np.minimum(np.maximum(drawn, self._bounds[0]), self._bounds[1], dtype=np.float32)
            choices.append((actions, drawn, log_probability, ages))
            ready = ready_actions(self._action_space, self.spec.actions.decode(actions))
            with blaming_environment():
                for row, action in enumerate(ready):
                    decision = actions[row], log_probability[row]
                    outcomes.append(self._hold_action(row, action, decision, reached[time], following))
        actions, drawn, log_probability, age = map(np.array, zip(*choices, strict=True))
        reward, discount, last = np.array(outcomes).T.reshape(3, decisions, -1)
        masks = (np.array(offered), np.reshape(following, np.shape(offered))) if self.masked else ()
        steps = Transitions(left, actions, reward, discount, reached, last > 0)
        return Rollout(steps, drawn, log_probability, age, *masks)

    def _hold_action(
        self, row: int, action: Any, decision: Any, reached: np.ndarray, following: list[np.ndarray]
    ) -> tuple[float, float, bool]:
        """The discounted reward, the discount on what follows, and whether the episode ended.

        Fills `reached`, and adds any mask of that state to `following`.
        """
        total, discount = 0.0, 1.0
        self._taken[row].append(action)
        for _ in range(self._hold):
            # A copy, since an environment may change its argument, which is held and perhaps logged.
            given = action.copy() if isinstance(action, np.ndarray) else action
            observation, reward, terminated, truncated, info = self._envs[row].step(given)
            reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
            if not math.isfinite(reward):
                raise not_finite("a reward")
            features = self._checked(observation)
            masks = (self._allowed[row], self._read_mask(row, info)) if self.masked else ()
            if self._record:
                self._log(row, decision, reward, features, bool(terminated), bool(truncated), *masks)
            if masks:
                decision = decision[0], 0.0  # from here on the action is held, and so certain
            self._see(row, features)
            self._ages[row] += 1
            self._earned[row] += reward
            self.steps += 1
            total += discount * reward
            discount *= 0.0 if terminated else self._gamma
            if (last := bool(terminated or truncated)) or (masks and not masks[1][decision[0]]):
                break
        if masks:  # an ended episode need not allow anything, but a maximum needs an action
            following.append(masks[1] | ~masks[1].any())
        reached[row] = self._features[row]
        if last:
            self.returns.append(self._earned[row])
            self._restart(row)
        return total, discount, last

    def _restart(self, row: int) -> None:
        self._reset(row, self._started)
        self._episodes[row], self._ages[row], self._earned[row], self._taken[row] = self._started, 0, 0.0, []
        self._started += 1

    def _reset(self, row: int, episode: int) -> None:
        (seed,), _ = episode_seeds(self._seed, AGENT_STREAM, [episode])
        observation, info = self._envs[row].reset(seed=seed % self._seed_limit)
        if self._reads_masks and not self._started:
            self._reads_masks = read_masks([info], self._action_space) is not None
        if self._reads_masks:
            self._read_mask(row, info)
        self._recent[row].clear()
        self._see(row, self._checked(observation))

    def _see(self, row: int, features: np.ndarray) -> None:
        if picture := self.spec.picture:
            self._recent[row].append(features)
            features = picture.stack_of(self._recent[row])
        self._features[row] = features

    def _read_mask(self, row: int, info: dict[str, Any]) -> np.ndarray:
        self._allowed[row] = read_masks([info], self._action_space, expected=True)[0]
        return self._allowed[row]

    def state(self) -> dict[str, Any]:
        self._join_loose()
        held = self._reel.pictures() if self._reel else None
        return {
            "pictures": [] if held is None else [held.frames, held.numbers, list(held.stacking)],
            "counts": [self.steps, self._started],
            "open": [self._episodes, self._ages, self._earned],
            "returns": np.array(self.returns),
            "features": self._features,
            "taken": [np.array(actions) for actions in self._taken],
            "logged": self._joined,
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Play each open episode again from its seed. One that ends up elsewhere is abandoned, and False returned."""
        (self.steps, self._started), (self._episodes, self._ages, self._earned) = state["counts"], state["open"]
        self.returns = state["returns"].tolist()
        if state["pictures"] and (picture := self.spec.picture):
            frames, numbers, stacking = state["pictures"]
            self._reel = Reel(picture.shape, picture.dtype, Stacking(*stacking) if stacking[0] > 1 else None)
            self._reel.add(Pictures(frames, numbers, Stacking(*stacking), picture.shape))
        self._joined, self._loose, exact = [Step(*columns) for columns in state["logged"]], [], True
        with blaming_environment():
            for row, taken in enumerate(state["taken"]):
                self._taken[row] = list(ready_actions(self._action_space, taken))
                if not (self._replays(row) and np.array_equal(self._features[row], state["features"][row])):
                    self._restart(row)
                    exact = False
        return exact

    def _replays(self, row: int) -> bool:
        self._reset(row, self._episodes[row])
        for action in self._taken[row]:
            for _ in range(self._hold):
                observation, _, terminated, truncated, info = self._envs[row].step(copy.copy(action))
                if terminated or truncated:
                    return False
                self._see(row, self._checked(observation))
                if self.masked and not self._read_mask(row, info)[self._index(action)]:
                    break
        return True

    def _index(self, action: Any) -> int:
        value = np.asarray(action).tolist()
        return self.spec.discrete_actions("A mask").values.index(tuple(value) if isinstance(value, list) else value)

    def _checked(self, observation: Any) -> np.ndarray:
        features = self.spec.flatten(observation)
        # One quick test for NaN, and for a size past float32's. The spec checks a picture.
        if not (self.spec.picture or features.dot(features) < 1e76):
            raise not_finite("an observation")
        return features

    def _log(self, row: int, decision: Any, reward: float, reached: np.ndarray, *flags: Any) -> None:
        if self._reel is None:
            left = self._features[row].copy()
        else:
            (left,), (reached,) = self._reel.add_steps(self._recent[row][-1][None], reached[None])
        self._loose.append((self._episodes[row], self._ages[row], left, *decision, reward, reached, *flags))
        if len(self._loose) == _LOOSE_STEPS:
            self._join_loose()

    def _join_loose(self) -> None:
        if self._loose:
            step = Step(*map(np.array, zip(*self._loose, strict=True)))
            self._joined, self._loose = [*self._joined, step], []

    def memory(self, agent: str) -> Memory:
        """Every recorded step. Episodes are numbered as they began, and those still open count as truncated."""
        self._join_loose()
        log = joined(self._joined).with_pictures(self._reel) if self._reel else joined(self._joined)
        probability = np.exp(log.probability.astype(np.float64))
        if self._bounds:  # clipping piles probability onto a bound, where there is then no density
            probability[((log.action == self._bounds[0]) | (log.action == self._bounds[1])).any(axis=1)] = np.nan
        columns = log._replace(probability=probability).columns()
        is_final = np.append(log.row[1:] != log.row[:-1], True)
        metadata = Metadata(
            environment=self.task.id,
            env_kwargs=self.task.kwargs,
            behaviour={"kind": "training", "agent": agent},
            hold=1 if self.masked else self._hold,  # with masks, each row has its own probability
            seed=self._seed,
        )
        columns = replace(columns, truncated=log.truncated | (is_final & ~log.terminated))
        return Memory(columns, self.task.spec, metadata)

    def close(self) -> None:
        for env in self._envs:
            env.close()
