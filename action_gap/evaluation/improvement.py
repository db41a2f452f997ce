"""How much more a policy would earn than the logged behaviour, from the same starts and on the same episodes."""

from typing import Any

import numpy as np
from scipy import sparse

from action_gap.data.memory import Memory
from action_gap.data.support import default_least_chance
from action_gap.evaluation.logged_chances import LoggedChances
from action_gap.evaluation.logged_paths import NoEstimate, refuse_without_values
from action_gap.members.evidence import DECIDED
from action_gap.members.policy import MembersPolicy
from action_gap.metrics.gaps import usual_values
from action_gap.metrics.resampling import clustered_ratio, jackknifed
from action_gap.policy import ContinuousValuePolicy, Policy, ValuePolicy
from action_gap.validation import bases
from action_gap.validation.outcomes import Visited
from action_gap.validation.policy_values import Equations, Solution

KEYS = (
    *("improvement", "improvement_interval", "improvement_withheld", "improvement_horizon"),
    *("cautious_improvement", "cautious_improvement_interval", "cautious_improvement_withheld"),
)
_FEWEST_EPISODES, _FEWEST_EFFECTIVE = 20, 5
_MEAN_RATIOS = 0.8, 1.25
# The share of the policy's visits that may lack logs of its action, and negative weights over the weights' total.
_MOST_UNSHOWN, _MOST_NEGATIVE = 0.05, 2.5


def estimate_improvement(policy: Policy, logged: LoggedChances, gamma: float, level: float = 0.95) -> dict[str, Any]:
    """`KEYS`. Values are discounted and run on past any time limit. A reason is a clause."""
    names = ["improvement", "cautious_improvement"][: 1 + isinstance(policy, MembersPolicy)]
    result = dict.fromkeys(KEYS) | {"improvement_horizon": None if gamma == 1 else 1 / (1 - gamma)}
    try:
        comparison = _Comparison(policy, logged, gamma, level)
    except NoEstimate as reason:
        return result | {f"{name}_withheld": str(reason) for name in names}
    for name, departs in zip(names, (np.True_, comparison.decided), strict=False):
        try:
            result[name], result[f"{name}_interval"] = comparison.improvement(departs)
        except NoEstimate as reason:
            result[f"{name}_withheld"] = str(reason)
    return result


class _Comparison:
    def __init__(self, policy: Policy, logged: LoggedChances, gamma: float, level: float) -> None:
        self._logged, self._level, self._rows = logged, level, logged.rows
        rows = logged.rows
        _refuse_unsuited(policy, rows, gamma)
        visited, self._is_used = Visited.of(rows), rows.usable
        self.decided: Any = np.False_
        if isinstance(policy, MembersPolicy):
            found = policy.gap_intervals(visited.states, visited.allowed, level=level)
            self.decided, values = (found.verdict == DECIDED)[: len(rows)], found.values
            self._chosen = found.best[: len(rows)]
            if (unvalued := np.isneginf(values[: len(rows)]).all(axis=1)).any():
                allowed = None if rows.allowed is None else rows.allowed[unvalued]
                self._chosen[unvalued] = policy.choose(rows.observations[unvalued], allowed)
        else:
            self._chosen = policy.choose(rows.observations, rows.allowed)
            values = _values_of(policy, visited)
        self._index = bases.table_index(rows.spec, visited.states) if rows.spec.discrete else None
        self._equations = self._equations_of(visited, _guesses(values, visited, logged), gamma)
        self._usual = self._usual_equations.solve(np.ones(self._is_used.sum()))

    def improvement(self, departs: Any) -> tuple[float, tuple[float, float] | None]:
        """Of taking the policy's action in the rows [N] where it `departs`, and the behaviour's elsewhere."""
        if not np.any(departs):
            return 0.0, (0.0, 0.0)
        ratios = np.where(departs, self._ratios(), 1.0)[self._is_used]
        self._refuse_unshown(ratios, departs)
        found = self._equations.solve(ratios)
        self._refuse_unsupported(found)
        estimate = jackknifed(found.value - self._usual.value, found.left_out - self._usual.left_out)
        if (interval := estimate.interval(self._level)) is None:
            raise NoEstimate("too few episodes have their first step")
        return estimate.value, interval

    def _equations_of(self, visited: Visited, guesses: np.ndarray, gamma: float) -> Equations:
        rows, used = self._rows, np.flatnonzero(self._is_used)
        if self._index is None:
            basis = bases.smooth_basis(rows.spec, visited.states, guesses)
        else:
            basis = bases.table_basis(self._index, guesses)
        discounts = np.where(visited.reached >= 0, float(gamma) ** rows.durations, 0.0)[used]
        later, opens = sparse.diags_array(discounts) @ basis[visited.reached[used]], np.flatnonzero(rows.steps == 0)
        # A constant in the rewards adds the same to both values, unless episodes can end.
        rewards = rows.rewards[used] - (0 if rows.terminated.any() else rows.rewards.sum() / (1 - discounts).sum()) * (
            1 - discounts
        )
        facts = rewards, rows.episode_ids[used]
        self._usual_equations = Equations(basis[used], later, *facts, basis[opens], rows.episode_ids[opens])
        if rows.spec.discrete:
            return self._usual_equations
        more = bases.departure_basis(rows.spec, rows.observations[used], (rows.actions - self._chosen)[used])
        later, starts = (np.pad(part, [(0, 0), (0, more.shape[1])]) for part in (later, basis[opens]))
        return Equations(np.hstack([basis[used], more]), later, *facts, starts, rows.episode_ids[opens])

    def _ratios(self) -> np.ndarray:
        rows = self._rows
        if not rows.spec.discrete:
            return np.ones(len(rows))
        follows = (self._chosen == rows.actions) & self._is_used
        if self._index is None:
            return self._logged.ratios(follows)
        index = self._index[: len(rows)]
        return follows * (np.bincount(index, self._is_used) / np.bincount(index, follows).clip(min=1))[index]

    def _refuse_unshown(self, ratios: np.ndarray, departs: Any) -> None:
        rows = self._rows
        if not rows.spec.discrete:
            return
        mean = clustered_ratio(ratios, np.ones(len(ratios)), rows.episode_ids[self._is_used])
        low, high = mean.interval(0.95) or (mean.value, mean.value)
        if high < _MEAN_RATIOS[0] or low > _MEAN_RATIOS[1]:
            raise NoEstimate(
                f"the mean importance weight is {mean.value:.2f}, where it should be 1, so the logs do not show all "
                "that the policy would do"
            )
        if self._index is None:
            chances = self._logged.estimated.chances
            is_rare = chances[np.arange(len(rows)), self._chosen] < default_least_chance(chances.shape[1])
            if (share := np.mean(is_rare & departs)) > _MOST_UNSHOWN:
                raise NoEstimate(f"in {share:.0%} of logged states the logs almost never take the policy's action")

    def _refuse_unsupported(self, found: Solution) -> None:
        if found.stranded > _MOST_UNSHOWN:
            raise NoEstimate("the policy would often reach states in which these logs never take its action")
        by_episode = np.bincount(
            np.unique(self._rows.episode_ids[self._is_used], return_inverse=True)[1], found.weights
        )
        effective = by_episode.sum() ** 2 / np.square(by_episode).sum()
        if not effective >= _FEWEST_EFFECTIVE:
            raise NoEstimate(
                f"its weights rest on {effective:.1f} effective episode(s) of {len(by_episode):,}, as the policy goes "
                "where the logs seldom do"
            )
        if -found.weights.clip(max=0).sum() > _MOST_NEGATIVE * found.weights.sum():
            raise NoEstimate("the policy goes beyond the logged states and actions, so any figure would be a guess")


def _refuse_unsuited(policy: Policy, rows: Memory, gamma: float) -> None:
    refuse_without_values(rows, gamma)
    if policy.irresolution != rows.irresolution:
        raise NoEstimate(f"the policy holds each action for {policy.irresolution} steps, and the logs do not")
    if (starts := int((rows.steps == 0).sum())) < _FEWEST_EPISODES:
        raise NoEstimate(f"it needs {_FEWEST_EPISODES} episodes from their first step, and there are {starts}")


def _values_of(policy: Policy, visited: Visited) -> np.ndarray:
    """[S, A], or [S, 1] for continuous actions, or [S, 0] if it has none."""
    if isinstance(policy, ValuePolicy):
        return np.asarray(policy.q_values(visited.states, visited.allowed), np.float64)
    if isinstance(policy, ContinuousValuePolicy):
        return policy.action_values(visited.states, policy.decide(visited.states))[:, None]
    return np.zeros((len(visited.states), 0))


def _guesses(values: np.ndarray, visited: Visited, logged: LoggedChances) -> np.ndarray:
    """[S, G]: the policy's own idea of each state's value, and of what the behaviour gives up there."""
    if not np.isfinite(values).any():
        return np.zeros((len(values), 1))
    guesses = values.max(axis=1, keepdims=True)
    if values.shape[1] > 1:
        usual = usual_values(values, logged.estimated.model.chances(visited.states).mean(axis=0))[1]
        guesses = np.column_stack([guesses, guesses[:, 0] - usual])
    known = np.ma.masked_invalid(guesses)
    return known.filled(0) + known.mask * known.mean(axis=0).filled(0)
