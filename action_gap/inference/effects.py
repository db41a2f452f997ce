"""Each action's average effect against a baseline: of taking it once, if practice then goes on as logged.

With the scores' fitted gains g, residuals r and chances b, for an action a and the baseline c (Robins, Rotnitzky and
Zhao 1994; Hahn 1998):

    overall     mean of  g(a) - g(c) + (1[A = a] - 1[A = c]) r / b(A)
    on treated  sum of   1[A = a] (g(a) - g(c)) + b(a) (1[A = a] - 1[A = c]) r / b(A),  over the number that took a

The first needs both actions to be shown, and the second only the baseline. Each answers for the rows where that is so
(Crump et al. 2009).
"""

import math
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

from action_gap.inference.decisions import Decisions
from action_gap.inference.descriptions import Description, described
from action_gap.inference.estimate import UNKNOWN, Estimate, clustered_mean
from action_gap.inference.scores import Scores

# A figure needs each of its actions in more clusters than this.
HANDFUL = 5
# Of the rows that allow both actions. The effect in fewer is a small group's, and would mislead as everyone's.
LEAST_SHARE = 0.2
POWER = 0.8
_FALSE_ALARMS = 0.01


class Obstacle(StrEnum):
    """Why a figure is unknown. An action is rare if at most a `HANDFUL` of clusters, or of lone rows, took it."""

    CONSTANT_OUTCOME = auto()
    FEW_CLUSTERS = auto()
    RARE_ACTION = auto()
    RARE_BASELINE = auto()
    LITTLE_OVERLAP = auto()


class Average(NamedTuple):
    """An `estimate` for the `rows` [N] that have overlap, which is UNKNOWN if there is an `obstacle`.

    They are that `share` of those asked about, and `who` describes them if they are not all and a few conditions can.
    """

    estimate: Estimate
    obstacle: Obstacle | None
    rows: np.ndarray
    share: float
    who: Description | None


class Effect(NamedTuple):
    """Of an `action` against `versus`, at any `stage`. The action was taken `times` in that many `clusters`."""

    action: int
    versus: int
    stage: int | None
    times: int
    clusters: int
    overall: Average
    on_treated: Average


class Detectable(NamedTuple):
    """The `size` of effect that these `units` would show with 80% power, and the units that would show half of it."""

    size: float
    units: int
    units_for_half: int


def average_effects(scores: Scores, versus: int | None = None, stages: np.ndarray | None = None) -> list[Effect]:
    """In order of the rows' `stages` [N], and then of action. An action that a stage never takes is no rival there.

    The baseline is `versus`, or else the commonest action. A stage that never takes it uses its own commonest.
    """
    rows, effects = scores.logs.decisions, []
    versus = int(np.bincount(rows.actions).argmax()) if versus is None else versus
    has_return = scores.has_return
    for stage in [None] if stages is None else np.unique(stages).tolist():
        within = has_return if stage is None else has_return & (stages == stage)
        counts = np.bincount(rows.actions[within], minlength=rows.action_count)
        baseline = versus if stage is None or counts[versus] else int(counts.argmax())
        rivals = range(rows.action_count) if stage is None else np.flatnonzero(counts).tolist()
        effects += [_effect(scores, action, baseline, stage, within) for action in rivals if action != baseline]
    return effects


def multipliers(scores: Scores, action: int, versus: int, *, on_treated: bool) -> np.ndarray:
    """What an effect multiplies each row's residual by [N], which is its Riesz representer."""
    actions, behaviour = scores.logs.decisions.actions, scores.logs.behaviour
    signed = ((actions == action) * 1.0 - (actions == versus)) * scores.inverse_chances
    if not on_treated:
        return signed
    # A treated row's weight is 1 however small its chance, unless the logged chance knew more than the features do.
    chance = behaviour.chances[:, action].clip(min=1e-12)
    return np.where(actions == action, chance / behaviour.taken.clip(min=1e-12), chance * signed)


def detectable(estimate: Estimate, units: int, level: float) -> Detectable | None:
    """For an `estimate` from that many clusters. None if its error is unknown."""
    from scipy.special import stdtrit

    if estimate.interval(level) is None or not estimate.error:
        return None

    def errors_needed(degrees: float) -> float:
        return float(stdtrit(degrees, (1 + level) / 2) + stdtrit(degrees, POWER))

    now, then = errors_needed(estimate.degrees), errors_needed(4 * estimate.degrees + 3)
    return Detectable(now * estimate.error, units, math.ceil(4 * units * (then / now) ** 2))


def often_lost(scores: Scores) -> int | None:
    """The action after which episodes are cut off clearly more often than after others, in like states, if any.

    Those rows have no return, so the rest of that action's may be no fair sample.
    """
    rows, is_lost = scores.logs.decisions, ~scores.has_return
    usual = np.bincount(rows.steps, is_lost) / np.bincount(rows.steps).clip(min=1)
    excess = (rows.took - scores.logs.behaviour.chances) * (is_lost - usual[rows.steps])[:, None]
    found = clustered_mean(excess[:, action := int(excess.sum(axis=0).argmax())], rows.clusters)
    return action if found.value > 0 and found.p_value() < _FALSE_ALARMS / rows.action_count else None


def _effect(scores: Scores, action: int, versus: int, stage: int | None, within: np.ndarray) -> Effect:
    rows = scores.logs.decisions
    treated, fitted = rows.actions == action, scores.fitted[:, action] - scores.fitted[:, versus]
    obstacle = _obstacle(scores, action, versus, within)
    allows_both = rows.offered[:, [action, versus]].all(axis=1)

    def average(asked: np.ndarray, covered: np.ndarray, *, on_treated: bool) -> Average:
        answered = asked & covered
        is_narrow = answered.sum() < LEAST_SHARE * (asked & allows_both).sum()
        is_thin = obstacle is None and (is_narrow or _obstacle(scores, action, versus, covered) is not None)
        share, who = float(answered.sum() / max(asked.sum(), 1)), described(rows, asked, answered)
        if obstacle or is_thin:
            return Average(UNKNOWN, obstacle or Obstacle.LITTLE_OVERLAP, covered, share, who)
        weights = covered * multipliers(scores, action, versus, on_treated=on_treated)
        return Average(scores.ratio(answered * fitted, weights, 1.0 * answered), None, covered, share, who)

    with_baseline = within & scores.shown[:, versus]
    overall = average(within, with_baseline & scores.shown[:, action], on_treated=False)
    on_treated = average(within & treated, with_baseline, on_treated=True)
    taken = within & treated
    return Effect(action, versus, stage, int(taken.sum()), _clusters(rows, taken), overall, on_treated)


def _obstacle(scores: Scores, action: int, versus: int, among: np.ndarray) -> Obstacle | None:
    rows = scores.logs.decisions
    if _clusters(rows, among) <= HANDFUL:
        return Obstacle.FEW_CLUSTERS
    if not np.ptp(scores.returns[among]) or not (np.ptp(rows.rewards) or np.ptp(rows.discounts)):
        return Obstacle.CONSTANT_OUTCOME
    for each, obstacle in ((action, Obstacle.RARE_ACTION), (versus, Obstacle.RARE_BASELINE)):
        if _clusters(rows, among & (rows.actions == each)) <= HANDFUL:
            return obstacle
    return None


def _clusters(rows: Decisions, among: np.ndarray) -> int:
    return len(np.unique(rows.clusters[among]))
