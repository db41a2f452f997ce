"""The one loop that plays episodes, for datasets, counterfactuals and evaluation alike."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from action_gap.data.columns import Columns
from action_gap.data.tables import extra_column
from action_gap.envs.action_masks import refuse_dead_ends
from action_gap.envs.batch import Batch, allowed_now
from action_gap.pictures import Reel
from action_gap.spec import Spec

# Unfinished episodes [B], the number of the decision and features [B, D], to actions and their probabilities.
# Pictures come as the spec shows them, stacked if it says so.
# Only if the environment has masks, a fourth argument holds the allowed actions [B, A].
Choose = Callable[..., tuple[np.ndarray, np.ndarray]]

# Independent families of episodes under one seed.
TRAIN_STREAM, EVAL_STREAM, RETURN_STREAM, AGENT_STREAM = range(4)


class Step(NamedTuple):
    """One environment step of every unfinished episode."""

    row: np.ndarray
    time: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    allowed: np.ndarray | None = None
    next_allowed: np.ndarray | None = None

    def with_pictures(self, reel: Reel) -> "Step":
        """For steps that hold their pictures' rows in the `reel`."""
        held = reel.pictures()
        return self._replace(observation=held[self.observation], next_observation=held[self.next_observation])

    def columns(self, first_episode: int = 0, extras: Mapping[str, np.ndarray] | None = None) -> Columns:
        """These steps as a dataset's rows."""
        extras = {"action_prob": self.probability, **(extras or {})}
        return Columns(
            episode=first_episode + self.row,
            step=self.time,
            observation=self.observation,
            action=self.action,
            reward=self.reward,
            next_observation=self.next_observation,
            terminated=self.terminated,
            truncated=self.truncated,
            duration=np.ones(len(self.row), np.int64),
            extras={name: extra_column(name, values) for name, values in extras.items()},
            allowed=self.allowed,
            next_allowed=self.next_allowed,
        )


def episode_seeds(seed: int, stream: int, episodes: Sequence[int]) -> tuple[list[int], list[int]]:
    """Seeds for the environment, before its `seed_limit`, and for the behaviour. They do not depend on the wave."""
    pairs = [np.random.SeedSequence(seed, spawn_key=(stream, index)).generate_state(2, np.uint64) for index in episodes]
    return [int(pair[0]) for pair in pairs], [int(pair[1]) for pair in pairs]


def play(batch: Batch, features: np.ndarray, spec: Spec, choose: Choose, hold: int) -> Iterator[Step]:
    """Run every episode of `batch` from `features` [E, D] to its end, deciding every `hold` steps.

    With masks, a held action that becomes forbidden is decided again at once. As any step may then decide,
    decisions are numbered by their step, and a held action has probability 1.

    For a `spec` that stacks pictures, episodes that are under way start from their stacks.
    """
    rows, time, picture = np.arange(len(features)), 0, spec.picture
    recent = deque([features], picture.span if picture else 1)
    if picture and picture.frames > 1 and features.shape[1:] == spec.shape:
        recent.extend(features[:, -(-back // picture.every)] for back in range(picture.span))
        features = recent[-1]

    def seen() -> np.ndarray:
        if picture:
            return picture.stack_of(recent)
        return features if features.ndim == 2 else features.reshape(len(features), -1).astype(np.float32)

    action, allowed = np.zeros(len(rows), np.int64), allowed_now(batch, rows, spec)
    while len(rows):
        if allowed is not None:
            refuse_dead_ends(allowed)
            due = (time % hold == 0) | ~allowed[np.arange(len(rows)), action]
            action, probability = action.copy(), np.ones(len(rows))
            if due.any():
                action[due], probability[due] = choose(rows[due], time, seen()[due], allowed[due])
        elif time % hold == 0:
            action, probability = choose(rows, time // hold, seen())
        reached, reward, terminated, truncated = batch.step(rows, spec.actions.decode(action))
        outcome, following = (reward, reached, terminated, truncated), allowed_now(batch, rows, spec)
        yield Step(rows, np.full(len(rows), time), features, action, probability, *outcome, allowed, following)
        features, allowed, time = reached, following, time + 1
        recent.append(features)
        if (ended := terminated | truncated).any():
            rows, features, action, probability = (array[~ended] for array in (rows, features, action, probability))
            allowed = None if allowed is None else allowed[~ended]
            recent = deque((each[~ended] for each in recent), recent.maxlen) if picture else recent


def collect(batch: Batch, features: np.ndarray, spec: Spec, choose: Choose, hold: int) -> Step:
    steps = play(batch, features, spec, choose, hold)
    if not (picture := spec.picture):
        return joined(steps)
    reel, kept = Reel(picture.shape, picture.dtype), []
    for step in steps:
        left, reached = reel.add_steps(step.observation, step.next_observation)
        kept.append(step._replace(observation=left, next_observation=reached))
    return joined(kept).with_pictures(reel)


def joined(parts: Iterable[Step]) -> Step:
    """All steps, sorted by episode and then time."""
    columns = [np.concatenate(pieces) for pieces in zip(*parts, strict=True) if pieces[0] is not None]
    order = np.argsort(Step(*columns).row, kind="stable")
    return Step(*(column[order] for column in columns))
