"""How much more a policy would earn than the logged behaviour, from the same starts and on the same episodes."""

from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.visited import Visited
from action_gap.ensemble.policy import MembersPolicy, NoMembersPolicy
from action_gap.ensemble.verdicts import DECIDED
from action_gap.evaluation.horizon import Horizon
from action_gap.evaluation.logged_chances import LoggedChances
from action_gap.evaluation.logged_paths import NoEstimate, refuse_without_values
from action_gap.evaluation.value_equations import LoggedEquations
from action_gap.inference.checks import usual_values
from action_gap.inference.estimate import Estimate, clustered_ratio, jackknifed
from action_gap.inference.stationary import Solution
from action_gap.policy import ContinuousValuePolicy, Policy, ValuePolicy, best_allowed

KEYS = (
    *("improvement", "improvement_interval", "improvement_withheld", "improvement_horizon", "improvement_measure"),
    *("cautious_improvement", "cautious_improvement_interval", "cautious_improvement_withheld"),
)
_FEWEST_EPISODES, _FEWEST_EFFECTIVE = 20, 5
_MEAN_RATIOS = 0.8, 1.25
_CLEAR_ERRORS = 3
# With no discount, the policy's episodes may be at most this many times as long as the longest logged one.
_LONGER = 20
# The share of the policy's visits that may lack logs of its action, and negative weights over the weights' total.
_MOST_UNSHOWN, _MOST_NEGATIVE = 0.05, 2.5


def estimate_improvement(
    policy: Policy, logged: LoggedChances, gamma: float, level: float = 0.95, limit: float = np.inf
) -> dict[str, Any]:
    """`KEYS`. Values are discounted and run on past any cut. A reason is a clause. `limit` is for `Horizon.of`."""
    names = ["improvement", "cautious_improvement"][: 1 + isinstance(policy, MembersPolicy)]
    horizon = Horizon.of(logged.rows, gamma, limit)
    result = dict.fromkeys(KEYS) | describe(horizon)
    try:
        comparison = _Comparison(policy, logged, gamma, level, horizon)
    except NoEstimate as reason:
        return result | {f"{name}_withheld": str(reason) for name in names}
    for name, measure in zip(names, (comparison.of_policy, comparison.of_cautious_policy), strict=False):
        try:
            result[name], result[f"{name}_interval"] = measure()
        except NoEstimate as reason:
            result[f"{name}_withheld"] = str(reason)
    return result


def describe(horizon: Horizon) -> dict[str, Any]:
    steps = horizon.steps if np.isfinite(horizon.steps) else None
    return {"improvement_horizon": steps, "improvement_measure": horizon.measure}


class _Comparison:
    def __init__(self, policy: Policy, logged: LoggedChances, gamma: float, level: float, horizon: Horizon) -> None:
        self._policy, self._logged, self._level, self._rows = policy, logged, level, logged.rows
        rows, self._horizon = logged.rows, horizon
        _refuse_unsuited(policy, rows, gamma)
        visited = Visited.of(rows)
        if isinstance(policy, MembersPolicy):
            found = policy.gap_intervals(visited.states, visited.allowed, level=level)
            self._decided, values = (found.verdict == DECIDED)[: len(rows)], found.values
            self._chosen = best_allowed(values[: len(rows)], rows.allowed)
        else:
            self._chosen, values = policy.choose(rows.observations, rows.allowed), _values_of(policy, visited)
        self._equations = LoggedEquations(rows, visited, _guesses(values, visited, logged), gamma, horizon.decisions)
        self._by_state = self._equations.value(np.ones(len(rows)))
        self._as_logged = self._equations.as_logged() or self._by_state
        self._longest = np.inf if gamma < 1 else _LONGER * (rows.steps.max() + 1)

    def of_policy(self) -> tuple[float, tuple[float, float]]:
        rows = self._rows
        if rows.spec.discrete:
            return self._gain(self._departing(np.True_), self._as_logged)
        return self._gain(self._equations.value_apart(rows.actions - self._chosen), self._as_logged)

    def of_cautious_policy(self) -> tuple[float, tuple[float, float]]:
        """Where it keeps to the behaviour, it is solved as choosing by the state alone, and so is the behaviour."""
        if not self._decided.any():
            return 0.0, (0.0, 0.0)
        difference = _difference(self._by_state, self._as_logged)
        found = self._gain(self._departing(self._decided), self._by_state)
        if abs(difference.value) > max(_CLEAR_ERRORS * difference.error, (found[1][1] - found[1][0]) / 2):
            raise NoEstimate("the behaviour seems to depend on more than the state, so keeping to it cannot be valued")
        return found

    def _gain(self, found: Solution, usual: Solution) -> tuple[float, tuple[float, float]]:
        self._refuse_unsupported(found)
        estimate = _difference(found, usual)
        if (interval := estimate.interval(self._level)) is None:
            raise NoEstimate("too few episodes have their first step")
        return self._possible(found, usual, interval)

    def _possible(
        self, found: Solution, usual: Solution, interval: tuple[float, float]
    ) -> tuple[float, tuple[float, float]]:
        """The gain and its `interval`, less what the rewards rule out.

        Away from the behaviour, the equations can be all but singular. Their solution is then anything at all.
        """
        horizon, level = self._horizon, self._equations.level
        value, logged = found.value + level, jackknifed(usual.value + level, usual.left_out)
        if not (horizon.allows(value) and horizon.allows(logged.value)):
            raise NoEstimate(f"its equations have no sound solution, since {horizon.impossible()}")
        if interval[1] - interval[0] > max(horizon.high - horizon.low, 1e-6 * abs(value), 1e-9):
            raise NoEstimate("its interval is wider than all that the rewards and the horizon allow")
        least, most = map(horizon.clipped, logged.interval(self._level) or (horizon.low, horizon.high))
        gain = horizon.clipped(value) - horizon.clipped(logged.value)
        low, high = max(interval[0], horizon.low - most), min(interval[1], horizon.high - least)
        return gain, (min(low, gain), max(high, gain))

    def _departing(self, departs: Any) -> Solution:
        """The value of taking the policy's action in the rows [N] where it `departs`, and the behaviour's elsewhere."""
        rows, counts, cells = self._rows, self._equations.counts, self._equations.cells
        follows = self._chosen == rows.actions
        if cells is None:
            ratios = self._logged.ratios(follows)
        else:
            ratios = follows * (np.bincount(cells, counts) / np.bincount(cells, counts * follows).clip(min=1e-9))[cells]
        ratios = np.where(departs, ratios, 1.0)
        mean = clustered_ratio(ratios * counts, counts, rows.episode_ids)
        low, high = mean.interval(0.95) or (mean.value, mean.value)
        if high < _MEAN_RATIOS[0] or low > _MEAN_RATIOS[1]:
            raise NoEstimate(
                f"the mean importance weight is {mean.value:.2f}, where it should be 1, so the logs do not show all "
                "that the policy would do"
            )
        if (share := np.mean(self._is_rare() & departs)) > _MOST_UNSHOWN:
            raise NoEstimate(f"in {share:.0%} of logged states the logs almost never take the policy's action")
        return self._equations.value(ratios)

    def _is_rare(self) -> np.ndarray:
        """Whether the behaviour hardly takes the chosen action [N]. Members know that from their many more rows."""
        rows, each = self._rows, np.arange(len(self._rows))
        if (cells := self._equations.cells) is not None:
            return np.bincount(cells, self._chosen == rows.actions)[cells] == 0
        if isinstance(self._policy, MembersPolicy):
            evidence = self._policy._evidence
            chances, cuts = evidence.chances(rows.observations, rows.allowed), evidence.cuts
        else:
            return ~self._logged.overlap.shown[each, self._chosen]
        return chances[each, self._chosen] < cuts[self._chosen]

    def _refuse_unsupported(self, found: Solution) -> None:
        if found.stranded > _MOST_UNSHOWN:
            raise NoEstimate("the policy would often reach states in which these logs never take its action")
        if not 0 < found.weights.sum() < self._longest:
            raise NoEstimate("its equations have no sound solution, as when the policy would never end an episode")
        by_episode = np.bincount(np.unique(self._rows.episode_ids, return_inverse=True)[1], found.weights)
        if not (effective := by_episode.sum() ** 2 / np.square(by_episode).sum()) >= _FEWEST_EFFECTIVE:
            raise NoEstimate(
                f"its weights rest on {effective:.1f} effective episode(s) of {len(by_episode):,}, as the policy goes "
                "where the logs seldom do"
            )
        if -found.weights.clip(max=0).sum() > _MOST_NEGATIVE * found.weights.sum():
            raise NoEstimate("the policy goes beyond the logged states and actions, so any figure would be a guess")


def _difference(first: Solution, second: Solution) -> Estimate:
    return jackknifed(first.value - second.value, first.left_out - second.left_out)


def _refuse_unsuited(policy: Policy, rows: Memory, gamma: float) -> None:
    refuse_without_values(rows, gamma)
    if policy.irresolution != rows.irresolution:
        raise NoEstimate(f"the policy holds each action for {policy.irresolution} steps, and the logs do not")
    if isinstance(policy, NoMembersPolicy):
        raise NoEstimate("the policy has no values, and only repeats the logs")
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
        usual = usual_values(values, logged.overlap.nuisances.behaviour.model.chances(visited.states))[1]
        guesses = np.column_stack([guesses, guesses[:, 0] - usual])
    known = np.ma.masked_invalid(guesses)
    return known.filled(0) + known.mask * known.mean(axis=0).filled(0)
