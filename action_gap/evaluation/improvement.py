"""How much more some advice would earn than the logged practice, from the same starts and on the same episodes."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.visited import Visited
from action_gap.evaluation.horizon import Horizon
from action_gap.evaluation.logged_paths import LoggedPaths, NoEstimate, refuse_without_values
from action_gap.evaluation.value_equations import LoggedEquations
from action_gap.inference.bases import table_index
from action_gap.inference.checks import usual_values
from action_gap.inference.estimate import Estimate, clustered_mean, guarded, jackknifed, rows_per_draw
from action_gap.inference.overlap import Overlap
from action_gap.inference.scores import Scores
from action_gap.inference.stationary import Solution
from action_gap.inference.worth import KEEP, Advice, Worth, by_scores, effective_count, ratios, reach

KEYS = (
    *("improvement", "improvement_interval", "improvement_withheld", "improvement_horizon", "improvement_measure"),
    *("cautious_improvement", "cautious_improvement_interval", "cautious_improvement_withheld"),
)
_FEWEST_EPISODES, _FEWEST_EFFECTIVE = 20, 5
# Products of ratios serve for episodes of so many rows, if they leave so many effective ones.
_MOST_STAGES, _EFFECTIVE_FOR_STAGES = 10, 30
_MEAN_RATIOS = 0.8, 1.25
_CLEAR_ERRORS, _MOST_ROWS_A_DRAW = 3, 1.5
# With no discount, the policy's episodes may be at most this many times as long as the longest logged one.
_LONGER = 20
# The share of the policy's visits that may lack logs of its action, and negative weights over the weights' total.
_MOST_UNSHOWN, _MOST_NEGATIVE = 0.05, 2.5


class Improvement(NamedTuple):
    """A `value` with its `interval`, or else the clause that says why it is `withheld`."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    withheld: str | None = None

    def named(self, name: str) -> dict[str, Any]:
        return {name: self.value, f"{name}_interval": self.interval, f"{name}_withheld": self.withheld}


class Baseline:
    """The logged practice, against which any advice is valued. What several valuations share is fitted once.

    The `rows` must come `with_stage`, or else a scheduled end looks like a hazard that advice might escape. `overlap`
    is theirs, or None for continuous actions. Its `scores` are made if they are needed and not given. `values` [S, A]
    are some model's at the rows' `Visited` states. They help with long episodes, if their fits never saw those rows.
    """

    def __init__(
        self,
        rows: Memory,
        gamma: float,
        overlap: Overlap | None,
        *,
        scores: Scores | None = None,
        values: np.ndarray | None = None,
        seed: int = 0,
    ) -> None:
        self._rows, self._gamma, self._values, self._seed = rows, gamma, values, seed
        self._any_overlap, self._given_scores, self.horizon = overlap, scores, Horizon.of(rows, gamma)

    def improvement(self, advice: Advice, level: float) -> Improvement:
        """In the return that `horizon` describes. Where an advised action is not allowed, the practice is kept."""
        if self._rows.spec.discrete and (advice.kept == KEEP).all():
            return Improvement(0.0, (0.0, 0.0))
        try:
            self._refuse_logs()
            if not self._rows.spec.discrete:
                return self._of_continuous(advice.kept, level)
            offered, each = self._overlap.nuisances.decisions.offered, np.arange(len(self._rows))
            advice = Advice(*(np.where(offered[each, actions], actions, KEEP) for actions in advice))
            return self._by_scores(advice, level) if self._is_short(advice.kept) else self._by_equations(advice, level)
        except NoEstimate as reason:
            return Improvement(withheld=str(reason))

    @property
    def _overlap(self) -> Overlap:
        assert self._any_overlap
        return self._any_overlap

    @cached_property
    def _scores(self) -> Scores:
        return self._given_scores or Scores.of(self._overlap)

    @cached_property
    def _equations(self) -> LoggedEquations:
        """Their basis must be able to hold the values, so a fit of the practice's own is one of its guesses."""
        rows, visited, overlap = self._rows, Visited.of(self._rows), self._any_overlap
        models = [] if self._values is None else [self._values]
        is_table = overlap and table_index(overlap.nuisances.decisions.kinds, visited.states) is not None
        if overlap and not is_table and (self._given_scores or not models):
            models.append(self._scores.model.values(visited.states))
        guesses, is_learned = _guesses(models, visited, overlap), self._values is not None
        return LoggedEquations(rows, visited, guesses, is_learned, self._gamma, self._seed)

    def _refuse_logs(self) -> None:
        refuse_without_values(self._rows, self._gamma)
        if (starts := int((self._rows.steps == 0).sum())) < _FEWEST_EPISODES:
            raise NoEstimate(f"it needs {_FEWEST_EPISODES} episodes from their first step, and there are {starts}")
        if self.horizon.low == self.horizon.high:
            raise NoEstimate("every logged reward is the same, so the logs cannot show what would change it")

    def _is_short(self, advice: np.ndarray) -> bool:
        """Whether episodes are whole, and enough of them follow the advice to their end."""
        rows, logged = self._rows, self._overlap.nuisances.decisions
        goes_on = np.append(logged.follows[1:], False)
        is_whole = (logged.follows | (rows.steps == 0)).all() and (goes_on | rows.terminated).all()
        if not (is_whole and goes_on.any() and rows.steps.max() < _MOST_STAGES):
            return bool(is_whole and not goes_on.any())
        factors = ratios(self._overlap, advice)
        followed = effective_count(reach(logged, factors) * factors * ~goes_on, rows.episode_ids)
        return followed >= _EFFECTIVE_FOR_STAGES and _unshown(self._overlap, advice) <= _MOST_UNSHOWN

    def _by_scores(self, advice: Advice, level: float) -> Improvement:
        rows, overlap = self._rows, self._overlap
        _refuse_unshown(overlap, advice.kept)
        if (departs := advice.kept != KEEP).any():
            _refuse_few(ratios(overlap, advice.kept) * departs, rows)
        worth = advice.worth(lambda actions: by_scores(self._scores, actions, ratios(overlap, actions)))
        returns = LoggedPaths(rows, self._gamma).returns()
        return self._possible(worth, clustered_mean(returns, rows.clusters[rows.steps == 0]), level)

    def _by_equations(self, advice: Advice, level: float) -> Improvement:
        """The practice is solved like the advice, so that their noise cancels, if it chose by the state alone.

        Otherwise its own returns are the baseline. Advice that keeps it somewhere can only be solved by the state.
        """
        equations, overlap = self._equations, self._overlap
        if _unshown(overlap, advice.kept) > _MOST_UNSHOWN:
            overlap = _by_similar_states(overlap)
        _refuse_unshown(overlap, advice.kept)
        as_logged = (advice.kept != KEEP).all() and _has_habits(overlap)
        usual = equations.as_logged if as_logged else equations.by_state

        def valued(actions: np.ndarray) -> Estimate:
            found = equations.value(ratios(overlap, actions))
            if actions is advice.kept:
                self._refuse_unsupported(found)
            return self._difference(found, usual, self._rows.actions)

        worth = advice.worth(valued)
        # What the equations get wrong of the practice, they can get wrong several times over of the advice.
        apart = _paired(usual, equations.as_logged)
        if abs(apart.value) > max(_CLEAR_ERRORS * apart.error, worth.as_seen.error / 2):
            raise NoEstimate(
                "the behaviour seems to depend on more than the state, so keeping to it cannot be valued"
                if _has_habits(overlap)
                else "its equations do not even give what the logs themselves earned, so any figure would be a guess"
            )
        return self._solved(worth, usual, level)

    def _of_continuous(self, actions: np.ndarray, level: float) -> Improvement:
        found, usual = self._equations.value_apart(self._rows.actions - actions), self._equations.as_logged
        self._refuse_unsupported(found)
        return self._solved(Worth(self._difference(found, usual, np.zeros(len(actions)))), usual, level)

    def _difference(self, found: Solution, usual: Solution, actions: np.ndarray) -> Estimate:
        by_state = self._equations.by_state
        residuals = np.where(found.weights != 0, found.residuals, by_state.residuals)
        return guarded(_paired(found, usual), found.weights - by_state.weights, residuals, actions, self._rows.clusters)

    def _solved(self, worth: Worth, usual: Solution, level: float) -> Improvement:
        """Away from the behaviour, the equations can be all but singular. Their solution is then anything at all."""
        horizon, shared = self.horizon, self._equations.level
        logged = jackknifed(usual.value + shared, usual.left_out + shared)
        if not (horizon.allows(value := logged.value + worth.value) and horizon.allows(logged.value)):
            raise NoEstimate(f"its equations have no sound solution, since {horizon.impossible()}")
        low, high = worth.interval(level) or (0, 0)
        if high - low > max(horizon.high - horizon.low, 1e-6 * abs(value), 1e-9):
            raise NoEstimate("its interval is wider than all that the rewards and the horizon allow")
        return self._possible(worth, logged, level)

    def _possible(self, worth: Worth, logged: Estimate, level: float) -> Improvement:
        """Less what the rewards rule out, given the `logged` value."""
        if (interval := worth.interval(level)) is None:
            raise NoEstimate("it rests on too few independent episodes")
        horizon = self.horizon
        least, most = map(horizon.clipped, logged.interval(level) or (horizon.low, horizon.high))
        gain = horizon.clipped(logged.value + worth.value) - horizon.clipped(logged.value)
        low, high = max(interval[0], horizon.low - most), min(interval[1], horizon.high - least)
        return Improvement(gain, (min(low, gain), max(high, gain)))

    def _refuse_unsupported(self, found: Solution) -> None:
        if found.stranded > _MOST_UNSHOWN:
            raise NoEstimate("the policy would often reach states in which these logs never take its action")
        if not 0 < found.weights.sum() < (np.inf if self._gamma < 1 else _LONGER * (self._rows.steps.max() + 1)):
            raise NoEstimate("its equations have no sound solution, as when the policy would never end an episode")
        _refuse_few(found.weights, self._rows)
        if -found.weights.clip(max=0).sum() > _MOST_NEGATIVE * found.weights.sum():
            raise NoEstimate("the policy goes beyond the logged states and actions, so any figure would be a guess")


def _paired(first: Solution, second: Solution) -> Estimate:
    return jackknifed(first.value - second.value, first.left_out - second.left_out)


def _unshown(overlap: Overlap, advice: np.ndarray) -> float:
    return float(np.mean((advice != KEEP) & ~overlap.shown[np.arange(len(advice)), advice]))


def _refuse_unshown(overlap: Overlap, advice: np.ndarray) -> None:
    mean = clustered_mean(ratios(overlap, advice), overlap.nuisances.decisions.clusters)
    low, high = mean.interval(0.95) or (mean.value, mean.value)
    if high < _MEAN_RATIOS[0] or low > _MEAN_RATIOS[1]:
        raise NoEstimate(
            f"the mean importance weight is {mean.value:.2f}, where it should be 1, so the logs do not show all "
            "that the policy would do"
        )
    if (share := _unshown(overlap, advice)) > _MOST_UNSHOWN:
        raise NoEstimate(f"in {share:.0%} of logged states the logs almost never take the policy's action")


def _refuse_few(weights: np.ndarray, rows: Memory) -> None:
    if not (effective := effective_count(weights, rows.episode_ids)) >= _FEWEST_EFFECTIVE:
        raise NoEstimate(
            f"its weights rest on {effective:.1f} effective episode(s) of {rows.episode_count:,}, as the policy goes "
            "where the logs seldom do"
        )


def _has_habits(overlap: Overlap) -> bool:
    """Whether an episode's actions are more alike than its states explain, as when operators differ."""
    rows, behaviour = overlap.nuisances.decisions, overlap.nuisances.behaviour
    return rows_per_draw(rows.took - behaviour.estimated, rows.episodes) > _MOST_ROWS_A_DRAW


def _by_similar_states(overlap: Overlap) -> Overlap:
    """With estimated chances for logged ones. The equations need only that some operator tried the action there."""
    logs, chances = overlap.nuisances, overlap.nuisances.behaviour.estimated
    behaviour = logs.behaviour._replace(chances=chances, taken=logs.decisions.of_taken(chances))
    unlogged = replace(logs.decisions, logged_chances=None)
    return Overlap(replace(logs, decisions=unlogged, behaviour=behaviour), overlap.least)


def _guesses(models: list[np.ndarray], visited: Visited, overlap: Overlap | None) -> np.ndarray:
    """[S, G]: by each of the models' values [S, A], each state's best value and what the behaviour gives up there."""
    if not (models := [values for values in models if np.isfinite(values).any()]):
        return np.zeros((len(visited.states), 1))
    guesses = [values.max(axis=1) for values in models]
    if overlap:
        chances = overlap.nuisances.behaviour.model.chances(visited.states)
        guesses += [values.max(axis=1) - usual_values(values, chances)[1] for values in models]
    known = np.ma.masked_invalid(np.column_stack(guesses))
    return known.filled(0) + known.mask * known.mean(axis=0).filled(0)
