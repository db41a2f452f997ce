"""The one loop that plays episodes, for datasets, counterfactuals and evaluation alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from action_gap.data.columns import Columns
from action_gap.data.tables import extra_column
from action_gap.envs.action_masks import refuse_dead_ends
from action_gap.envs.batch import Batch, allowed_now
from action_gap.spec import Spec

# Unfinished episodes [B], the number of the decision and features [B, D], to actions and their probabilities.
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
    """
    rows, time = np.arange(len(features)), 0
    action, allowed = np.zeros(len(rows), np.int64), allowed_now(batch, rows, spec)
    while len(rows):
        if allowed is not None:
            refuse_dead_ends(allowed)
            due = (time % hold == 0) | ~allowed[np.arange(len(rows)), action]
            action, probability = action.copy(), np.ones(len(rows))
            if due.any():
                action[due], probability[due] = choose(rows[due], time, features[due], allowed[due])
        elif time % hold == 0:
            action, probability = choose(rows, time // hold, features)
        reached, reward, terminated, truncated = batch.step(rows, spec.actions.decode(action))
        outcome, following = (reward, reached, terminated, truncated), allowed_now(batch, rows, spec)
        yield Step(rows, np.full(len(rows), time), features, action, probability, *outcome, allowed, following)
        features, allowed, time = reached, following, time + 1
        if (ended := terminated | truncated).any():
            rows, features, action, probability = (array[~ended] for array in (rows, features, action, probability))
            allowed = None if allowed is None else allowed[~ended]


def collect(batch: Batch, features: np.ndarray, spec: Spec, choose: Choose, hold: int) -> Step:
    return joined(play(batch, features, spec, choose, hold))


def joined(parts: Iterable[Step]) -> Step:
    """All steps, sorted by episode and then time."""
    columns = [np.concatenate(pieces) for pieces in zip(*parts, strict=True) if pieces[0] is not None]
    order = np.argsort(Step(*columns).row, kind="stable")
    return Step(*(column[order] for column in columns))
