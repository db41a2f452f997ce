"""The policy's own action values, by Monte Carlo: take each action once, and then follow the policy.

The rollouts of a state's actions share their random numbers, so most of the luck cancels in the gap between them.
A value is that of what the policy sees, so it is averaged over any state that the observation hides.
"""

import itertools
import math
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from action_gap.data.masks import reordered
from action_gap.data.memory import Memory
from action_gap.envs.branching import Branches
from action_gap.envs.collector import episode_seeds, play
from action_gap.envs.matching import check_fit
from action_gap.envs.tasks import Task
from action_gap.errors import DataError
from action_gap.evaluation.references.interface import NoTruth, Reference
from action_gap.evaluation.references.own_states import NEAR, OwnStates, Start
from action_gap.evaluation.subject import Subject
from action_gap.inference.folds import some_rows
from action_gap.progress import progress_bar, tracked
from action_gap.spec import listing

DEFAULT_ROLLOUTS, DEFAULT_STATES = 16, 100
# A rollout stops where the discount has fallen to this, and may not take more steps than that to get there.
_NEGLIGIBLE, _MOST_STEPS = 1e-3, 10_000
_REPLAYS, _SWAPS = 8, 64
_ROUGH = 0.25  # a standard error, as a share of the median gap
_NOISE_STREAM = 102  # apart from those of datasets and returns
# By default, a state gets more rollouts until its gap is this many standard errors and is not rough, up to the most.
_CLEAR, _MOST_ROLLOUTS = 6, 1024
# The environment steps that those, or a search for equal observations, may take. A start counts as several.
_BUDGET, _STEPS_A_START = 500_000, 4


class _Job(NamedTuple):
    """One rollout of each action of a state."""

    state: int
    repeat: int
    start: Start


class _Sample:
    """The returns [K] of each rollout so far of a state's actions. They are NaN for one that is not offered."""

    def __init__(self, width: int) -> None:
        self.returns, self.weights = np.empty((0, width)), np.empty(0)

    def add(self, returns: np.ndarray, weight: int) -> None:
        self.returns, self.weights = np.vstack([self.returns, returns]), np.append(self.weights, weight)

    def __len__(self) -> int:
        return len(self.returns)

    def values(self) -> np.ndarray:
        return np.average(self.returns, axis=0, weights=self.weights)

    def gap(self) -> tuple[float, float]:
        """The best action's lead over the next, and its standard error."""
        best, second = np.argsort(-np.nan_to_num(self.values(), nan=-np.inf))[:2]
        leads, shares = self.returns[:, best] - self.returns[:, second], self.weights / self.weights.sum()
        gap = float(shares @ leads)
        return gap, float(np.linalg.norm(shares * (leads - gap)) * math.sqrt(len(self) / max(len(self) - 1, 1)))


class Rollouts(Reference):
    """They start at some of the dataset's rows if the state can be set, and else in the policy's own episodes."""

    _logged_only = _follows_policy = True

    def __init__(self, subject: Subject, task: Task | None, rollouts: int | None, states: int, seed: int) -> None:
        if task is None:
            raise NoTruth(f"--truth rollouts needs an environment, and {subject} has none. {subject.how_to_name()}")
        self.gamma, self.irresolution, self._reads = subject.record.gamma, subject.irresolution, subject.spec
        self._subject, self._task, self._states, self._seed = subject, task, states, seed
        self._fewest, self._most = rollouts or DEFAULT_ROLLOUTS, rollouts or _MOST_ROLLOUTS
        self._order, self._batch = check_fit(subject.spec, task), Branches(task)
        is_stacked = subject.spec.picture and subject.spec.picture.frames > 1
        self._setter = None if is_stacked else self._batch.state_setter(self._act)
        self._own: OwnStates | None = None
        if self._setter is None and not subject.spec.discrete:
            raise NoTruth(
                f"A logged action's shortfall needs rollouts from its row, and the state of {task.id} cannot be set. "
                "Keep its whole state in a `state` attribute that equals the observation."
            )
        self._has_luck, self._were_cut, self._spent = False, False, 0
        self._notes = [
            "Rollouts give the values of following this policy, which are the optimal ones only if it is optimal."
        ]
        self._samples: list[_Sample] = []

    def __str__(self) -> str:
        return "rollouts"

    def values(self, rows: Memory) -> np.ndarray:
        count = rows.spec.discrete_actions("A gap").count
        offered = np.ones((len(rows), count), bool) if rows.allowed is None else rows.allowed
        return self._values(rows, np.tile(np.arange(count), (len(rows), 1)), offered)

    def shortfalls(self, rows: Memory, actions: np.ndarray) -> np.ndarray:
        firsts = np.stack([self._subject.policy.decide(rows.observations), actions], axis=1)
        return np.subtract(*self._values(rows, firsts, np.ones((len(rows), 2), bool)).T)

    def _rows(self, rows: Memory) -> Memory:
        if self._setter is None:
            self._own = OwnStates(self._subject, self._task, self._order, max(self._states, _SWAPS), self._seed)
            self._notes.append("The environment's state cannot be set, so rollouts start in the policy's own episodes.")
            return self._own.rows.select(np.arange(self._states))
        return self._subject.reads(rows.select(some_rows(len(rows), self._states, self._seed)))

    def _accuracy(self, rows: Memory) -> dict[str, Any]:
        notes = list(self._notes)
        if self._were_cut:
            notes.append("The environment itself truncated some rollouts, so their values stop there.")
        if not self._samples:
            return {"notes": notes}
        count = round(np.mean([len(sample) for sample in self._samples]))
        gaps, errors = np.transpose([sample.gap() for sample in self._samples])
        # Pooled, since where rewards are rare a state's few rollouts often agree by luck, and show no spread.
        error, gap = float(np.sqrt(np.mean(errors**2))), float(np.median(gaps))
        if error > _ROUGH * gap:
            # Noise widens the measured gaps, so this many is the least that could do.
            enough = f" to {math.ceil(count * (error / (_ROUGH * gap)) ** 2):,} or more" if gap else ""
            notes.append(
                f"The rollouts' own error in a gap is {error:.3g}, beside a median gap of {gap:.3g}. That lowers "
                f"agreement and raises regret and gap error. Raise --rollouts{enough}."
            )
        is_resolved = gaps > 2 * np.where(errors > 0, errors, error)
        figures = {
            "rollouts": count,
            "steps": self._steps,
            "standard_error": error,
            "relative_error": error / gap if gap else None,
            "resolved_share": float(is_resolved.mean()) if self._has_luck else 1.0,
        }
        return {"rollout_error": figures, "notes": notes}

    @cached_property
    def _steps(self) -> int:
        gamma = self._subject.record.gamma
        steps = 1.0 if gamma == 0 else math.inf if gamma == 1 else math.log(_NEGLIGIBLE) / math.log(gamma)
        return math.ceil(min(steps, _MOST_STEPS))

    def _act(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        """From and to the environment's terms."""
        spec = self._subject.spec
        if allowed is not None:
            allowed = reordered(allowed, self._task.spec.discrete_actions("A mask"), spec.discrete_actions("A mask"))
        seen = features.astype(spec.dtype).reshape(-1, *spec.shape)[:, self._order]
        return spec.actions.decode(self._subject.policy.choose(seen, allowed))

    def _values(self, rows: Memory, firsts: np.ndarray, offered: np.ndarray) -> np.ndarray:
        """The mean returns [B, K] after the `firsts` [B, K, ...] that are `offered`. NaN where there are too few."""
        own, samples, has_choice = self._own, [_Sample(len(row)) for row in offered], offered.sum(axis=1) > 1
        starts = own.starts if own else [Start(None, features) for features in rows.observations]
        with ExitStack() as stack:
            for batch in (self._batch, own) if own else (self._batch,):
                stack.enter_context(closing(batch))
            stack.enter_context(progress_bar("Preparing rollouts"))
            tried = [_Job(state, 0, starts[state]) for state in range(min(_REPLAYS, len(rows)))]
            self._refuse_unrepeatable(tried, firsts, offered)
            pooled = own if own and self._hidden_state_matters(own) else None
            while (wanted := self._wanted(samples, has_choice)).any():
                if pooled:
                    found = pooled.alike(wanted)
                else:
                    found = [(state, starts[state]) for state, count in enumerate(wanted) for _ in range(count)]
                repeats = [itertools.count(len(sample)) for sample in samples]
                jobs = [_Job(state, next(repeats[state]), start) for state, start in found]
                for job, returns in zip(jobs, self._returns(jobs, firsts, offered), strict=True):
                    samples[job.state].add(returns, job.start.weight)
                if pooled and pooled.steps > _BUDGET / 2 * max(self._fewest / _MOST_ROLLOUTS, 1):
                    break
                if not (pooled or self._has_luck) and self._same_under_other_seeds(jobs, samples, firsts, offered):
                    break
                self._has_luck = True
        is_known = np.array([len(sample) >= min(self._fewest, DEFAULT_ROLLOUTS) or not pooled for sample in samples])
        if pooled:
            self._explain_pooling(pooled, is_known)
        self._samples = list(itertools.compress(samples, is_known & has_choice))
        values = np.full(offered.shape, np.nan)
        values[is_known] = [sample.values() for sample in itertools.compress(samples, is_known)]
        return values

    def _wanted(self, samples: list[_Sample], has_choice: np.ndarray) -> np.ndarray:
        """How many rollouts [B] each state should get next. One comes first, which is enough if there is no luck."""
        counts = np.array([len(sample) for sample in samples])
        if not self._has_luck:
            return np.ones(len(samples), int)
        goals = np.full(len(samples), self._fewest)
        if self._spent < _BUDGET and len(ready := np.flatnonzero(has_choice & (counts >= self._fewest))):
            gaps, errors = np.transpose([samples[state].gap() for state in ready])
            goals[ready[errors >= np.minimum(gaps / _CLEAR, _ROUGH / 1.5 * np.median(gaps))]] = self._most
        return np.clip(goals - counts, 0, DEFAULT_ROLLOUTS)

    def _same_under_other_seeds(
        self, jobs: list[_Job], samples: list[_Sample], firsts: np.ndarray, offered: np.ndarray
    ) -> bool:
        """Luck may also be drawn by `reset`, before the state is set, or by a generator that `restore_state` made."""
        again = self._returns([job._replace(repeat=1) for job in jobs], firsts, offered)
        return _are_equal(again, np.array([sample.values() for sample in samples]))

    def _hidden_state_matters(self, own: OwnStates) -> bool:
        """Whether any return changes if what is hidden is swapped with another episode's. A mere tally changes none."""
        if not own.hidden:
            return False
        count, shape = len(own.starts), (len(own.starts), own.rows.spec.discrete_actions("A gap").count)
        firsts, offered = np.broadcast_to(np.arange(shape[1]), shape), own.rows.allowed
        offered = np.ones(shape, bool) if offered is None else offered
        plain = self._returns([_Job(state, 0, own.starts[state]) for state in range(count)], firsts, offered)
        swapped = [_Job(state, 0, own.with_hidden_of(state, (state + 1) % count)) for state in range(count)]
        try:
            matters = not _are_equal(plain, self._returns(swapped, firsts, offered))
        except DataError:  # the mixture is no state of the environment
            matters = True
        self._has_luck |= matters
        return matters

    def _explain_pooling(self, own: OwnStates, is_known: np.ndarray) -> None:
        hidden = f"{self._task.id} has state that its observation may not show"
        hidden += f" ({listing(sorted({str(name) for _, name in own.hidden}))})"
        if is_known.mean() < 0.5:
            raise NoTruth(
                f"{hidden}, and too few observations recur to average over it, so rollouts cannot give the values of "
                "what the policy sees. If the observation does show it all, give the environment a method "
                "`state_of(observation)` that returns its `state`. Otherwise use --validate instead."
            )
        is_exact = not own.radii[: len(is_known)][is_known].any()
        alike = "the same" if is_exact else f"the same, to within {NEAR:g} standard deviations of each feature"
        self._notes.append(f"{hidden}, so each value is a mean over episodes in which the policy sees {alike}.")

    def _refuse_unrepeatable(self, jobs: list[_Job], firsts: np.ndarray, offered: np.ndarray) -> None:
        if not _are_equal(self._returns(jobs, firsts, offered), self._returns(jobs, firsts, offered)):
            raise NoTruth(
                f"Two rollouts of {self._task.id} with one seed differ, so the actions cannot share random numbers. "
                "The environment must draw only from its own generator, `self.np_random`, and the policy from none."
            )

    def _returns(self, jobs: list[_Job], firsts: np.ndarray, offered: np.ndarray) -> np.ndarray:
        """The discounted returns [J, K] of each job's actions. Their seed does not depend on the action."""
        states = np.array([job.state for job in jobs], int)
        numbers = [job.repeat * len(firsts) + job.state for job in jobs]
        seeds, _ = episode_seeds(self._seed, _NOISE_STREAM, numbers)
        returns, (places, columns) = np.full(offered[states].shape, np.nan), np.nonzero(offered[states])
        batches = range(0, len(places), self._batch.capacity)
        for first in tracked(batches, f"Playing {len(places):,} rollouts", len(batches)):
            at, column = places[first : first + self._batch.capacity], columns[first : first + self._batch.capacity]
            starts = [jobs[each].start for each in at]
            returns[at, column] = self._played(starts, firsts[states[at], column], [seeds[each] for each in at])
        return returns

    def _played(self, starts: list[Start], firsts: np.ndarray, seeds: list[int]) -> np.ndarray:
        subject, batch, gamma = self._subject, self._batch, self._subject.record.gamma
        features = np.array([start.features for start in starts])[:, np.argsort(self._order)]
        if self._setter:
            batch.start_at(self._setter, features, seeds)
        else:
            batch.start_from([start.snapshot for start in starts], seeds)
        if batch.allowed is not None or (self._own and self._own.rows.allowed is not None):
            # The first action is forced, and the environment gives each later mask.
            batch.allowed = np.ones((len(starts), self._task.spec.discrete_actions("A mask").count), bool)

        def choose(rows: np.ndarray, decision: int, seen: np.ndarray, allowed: np.ndarray | None = None) -> Any:
            actions = subject.policy.choose(seen[:, self._order], allowed) if decision else firsts[rows]
            return actions, np.ones(len(rows))

        returns = np.zeros(len(starts))
        self._spent += _STEPS_A_START * len(starts)
        steps = play(batch, features, subject.spec, choose, subject.irresolution)
        for time, step in enumerate(itertools.islice(steps, self._steps)):
            returns[step.row] += gamma**time * step.reward
            self._were_cut |= bool((step.truncated & ~step.terminated).any())
            self._spent += len(step.row)
        if gamma ** (time + 1) > 2 * _NEGLIGIBLE and not (step.terminated | step.truncated).all():
            raise NoTruth(
                f"With gamma {gamma:g}, rollouts must end within {_MOST_STEPS:,} steps, and some of "
                f"{self._task.id} do not. Fit with a lower --gamma."
            )
        self._has_luck = self._has_luck or batch.drew_random_numbers()
        return returns


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True)
