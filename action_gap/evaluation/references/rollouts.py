"""The policy's own action values, by Monte Carlo: take each action once, and then follow the policy.

The rollouts of a state's actions share their random numbers, so most of the luck cancels in the gap between them.
"""

import itertools
import math
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.envs.branching import Branches
from action_gap.envs.collector import Choose, episode_seeds, play
from action_gap.envs.matching import check_fit
from action_gap.envs.tasks import DEFAULT_TIME_LIMIT, Task
from action_gap.evaluation.references.interface import NoTruth, Reference
from action_gap.evaluation.subject import Subject
from action_gap.progress import progress_bar

DEFAULT_ROLLOUTS, DEFAULT_STATES = 16, 100
# A rollout stops where the discount has fallen to this, and may not take more steps than that to get there.
_NEGLIGIBLE, _MOST_STEPS = 1e-3, 10_000
_REPLAYS = 8
_ROUGH = 0.25  # a standard error, as a share of the median gap
_STATE_STREAM, _NOISE_STREAM = 101, 102  # apart from those of datasets and returns


class Rollouts(Reference):
    """They start at some of the dataset's rows if the state can be set, and else in the policy's own episodes."""

    _logged_only = _follows_policy = True

    def __init__(self, subject: Subject, task: Task | None, rollouts: int, states: int, seed: int) -> None:
        if task is None:
            raise NoTruth(f"--truth rollouts needs an environment, and {subject} records none. Name one with --env.")
        self.gamma, self.irresolution = subject.record.gamma, subject.irresolution
        self._subject, self._task, self._rollouts, self._states, self._seed = subject, task, rollouts, states, seed
        self._order, self._batch = check_fit(subject.spec, task), Branches(task)
        self._setter = self._batch.state_setter()
        self._snapshots: tuple[Any, ...] = ()
        if self._setter is None and not subject.spec.discrete:
            raise NoTruth(
                f"A logged action's shortfall needs rollouts from its row, and the state of {task.id} cannot be set. "
                "Keep its whole state in a `state` attribute that equals the observation."
            )
        self._drew, self._were_cut = False, False
        self._differences = np.empty((0, 0))

    def __str__(self) -> str:
        return "rollouts"

    def values(self, rows: Memory) -> np.ndarray:
        count = rows.spec.discrete_actions("A gap").count
        offered = np.ones((len(rows), count), bool) if rows.allowed is None else rows.allowed
        returns = self._sample(rows, np.tile(np.arange(count), (len(rows), 1)), offered)
        values = returns.mean(axis=2)
        best_two = np.argsort(-np.nan_to_num(values, nan=-np.inf), axis=1)[:, :2]
        pairs = np.take_along_axis(returns, best_two[..., None], axis=1)
        self._differences = (pairs[:, 0] - pairs[:, -1])[offered.sum(axis=1) > 1]
        return values

    def shortfalls(self, rows: Memory, actions: np.ndarray) -> np.ndarray:
        firsts = np.stack([self._subject.policy.decide(rows.observations), actions], axis=1)
        returns = self._sample(rows, firsts, np.ones((len(rows), 2), bool))
        self._differences = returns[:, 0] - returns[:, 1]
        return self._differences.mean(axis=1)

    def _rows(self, rows: Memory) -> Memory:
        if self._setter is None:
            return self._own_states()
        picked = np.random.default_rng(self._seed).choice(len(rows), min(self._states, len(rows)), replace=False)
        return self._subject.reads(rows.select(np.sort(picked)))

    def _accuracy(self, rows: Memory) -> dict[str, Any]:
        notes = ["Rollouts give the values of following this policy, which are the optimal ones only if it is optimal."]
        if self._setter is None:
            notes.append("The environment's state cannot be set, so rollouts start in the policy's own episodes.")
        if self._were_cut:
            notes.append("The environment itself truncated some rollouts, so their values stop there.")
        if not len(self._differences):
            return {"notes": notes}
        count, gaps = self._differences.shape[1], np.abs(self._differences.mean(axis=1))
        errors = self._differences.std(axis=1, ddof=1) / math.sqrt(count) if count > 1 else np.zeros(len(gaps))
        # Pooled, since where rewards are rare a state's few rollouts often agree by luck, and show no spread.
        error, gap = float(np.sqrt(np.mean(errors**2))), float(np.median(gaps))
        if error > _ROUGH * gap:
            # Noise widens the measured gaps, so this many is the least that could do.
            enough = f" to {math.ceil(count * (error / (_ROUGH * gap)) ** 2):,} or more" if gap else ""
            notes.append(
                f"The rollouts' own error in a gap is {error:.3g}, beside a median gap of {gap:.3g}. That lowers "
                f"agreement and raises regret and gap error. Raise --rollouts{enough}."
            )
        figures = {
            "rollouts": count,
            "steps": self._steps,
            "standard_error": error,
            "relative_error": error / gap if gap else None,
            "resolved_share": float(np.mean(gaps > 2 * np.where(errors > 0, errors, error))) if self._drew else 1.0,
        }
        return {"rollout_error": figures, "notes": notes}

    @cached_property
    def _steps(self) -> int:
        gamma = self._subject.record.gamma
        steps = 1.0 if gamma == 0 else math.inf if gamma == 1 else math.log(_NEGLIGIBLE) / math.log(gamma)
        return math.ceil(min(steps, _MOST_STEPS))

    def _sample(self, rows: Memory, firsts: np.ndarray, offered: np.ndarray) -> np.ndarray:
        """Returns [B, K, rollouts] after the `firsts` [B, K, ...] that are `offered`. Without luck, one will do."""
        states, columns = np.nonzero(offered)
        actions, capacity, samples = firsts[states, columns], self._batch.capacity, []
        waves = [slice(first, first + capacity) for first in range(0, len(states), capacity)]
        with closing(self._batch), progress_bar("Rolling out", self._rollouts * len(states)) as advance:
            self._refuse_unrepeatable(rows, states[:_REPLAYS], actions[:_REPLAYS])
            for repeat in range(self._rollouts):
                samples.append(np.full(offered.shape, np.nan))
                for wave in waves:
                    samples[-1][states[wave], columns[wave]] = self._returns(rows, states[wave], actions[wave], repeat)
                    advance(len(states[wave]))
                if not self._drew:
                    break
        return np.stack(samples, axis=2)

    def _refuse_unrepeatable(self, rows: Memory, states: np.ndarray, actions: np.ndarray) -> None:
        first, again = (self._returns(rows, states, actions, 0) for _ in range(2))
        if not np.allclose(first, again, rtol=1e-9, atol=0):
            raise NoTruth(
                f"Two rollouts of {self._task.id} with one seed differ, so the actions cannot share random numbers. "
                "The environment must draw only from its own generator, `self.np_random`, and the policy from none."
            )

    def _returns(self, rows: Memory, states: np.ndarray, firsts: np.ndarray, repeat: int) -> np.ndarray:
        """The discounted return of one rollout from each of those rows. Its seed does not depend on its action."""
        subject, batch, gamma = self._subject, self._batch, self._subject.record.gamma
        features = rows.observations[states][:, np.argsort(self._order)]
        seeds, _ = episode_seeds(self._seed, _NOISE_STREAM, (repeat * len(rows) + states).tolist())
        if self._setter:
            batch.start_at(self._setter, features, seeds)
        else:
            batch.start_from([self._snapshots[state] for state in states.tolist()], seeds)
        if batch.allowed is not None:  # the first action is forced, and the environment gives each later mask
            batch.allowed = np.ones((len(states), batch.allowed.shape[1]), bool)
        returns = np.zeros(len(states))
        steps = play(batch, features, subject.spec, self._chooser(firsts), subject.irresolution)
        for time, step in enumerate(itertools.islice(steps, self._steps)):
            returns[step.row] += gamma**time * step.reward
            self._were_cut |= bool((step.truncated & ~step.terminated).any())
        if gamma ** (time + 1) > 2 * _NEGLIGIBLE and not (step.terminated | step.truncated).all():
            raise NoTruth(
                f"With gamma {gamma:g}, rollouts must end within {_MOST_STEPS:,} steps, and some of "
                f"{self._task.id} do not. Fit with a lower --gamma."
            )
        self._drew = self._drew or batch.drew_random_numbers()
        return returns

    def _chooser(self, firsts: np.ndarray | None = None) -> Choose:
        def choose(
            rows: np.ndarray, decision: int, features: np.ndarray, allowed: np.ndarray | None = None
        ) -> tuple[np.ndarray, np.ndarray]:
            if decision == 0 and firsts is not None:
                return firsts[rows], np.ones(len(rows))
            return self._subject.policy.choose(features[:, self._order], allowed), np.ones(len(rows))

        return choose

    def _own_states(self) -> Memory:
        capacity, random = self._batch.capacity, np.random.default_rng(self._seed)
        waves = [range(first, min(first + capacity, self._states)) for first in range(0, self._states, capacity)]
        drawn = [decision for wave in waves for decision in self._one_decision_each(wave, random)]
        self._snapshots, features, actions, masks = zip(*drawn, strict=True)
        return Memory.from_arrays(
            np.array(features),
            actions,
            np.zeros(self._states),
            episode=np.arange(self._states),
            allowed=None if masks[0] is None else np.array(masks),
            spec=self._subject.spec,
        )

    def _one_decision_each(self, episodes: range, random: np.random.Generator) -> list[tuple[Any, ...]]:
        """Play those episodes, and keep one decision of each, drawn evenly: a snapshot, features, action and mask."""
        subject, batch, greedy = self._subject, self._batch, self._chooser()
        kept: list[tuple[Any, ...]] = [()] * len(episodes)
        decisions = np.zeros(len(episodes))

        def choose(rows: np.ndarray, decision: int, features: np.ndarray, allowed: Any = None) -> Any:
            actions, probabilities = greedy(rows, decision, features, allowed)
            decisions[rows] += 1
            for at in np.flatnonzero(random.random(len(rows)) * decisions[rows] < 1):
                mask = None if allowed is None else allowed[at]
                kept[rows[at]] = batch.snapshot(rows[at]), features[at, self._order], actions[at], mask
            return actions, probabilities

        seeds, _ = episode_seeds(self._seed, _STATE_STREAM, episodes)
        limit = self._task.sample.spec and self._task.sample.spec.max_episode_steps
        steps = play(batch, batch.reset(seeds), subject.spec, choose, subject.irresolution)
        for _ in itertools.islice(steps, limit or DEFAULT_TIME_LIMIT):
            pass
        return kept
