"""The checks of every learner's result: that it has not overfitted, and that its values are possible."""

import math
from dataclasses import replace

import numpy as np

from action_gap.data.value_range import value_range
from action_gap.errors import DivergenceError
from action_gap.offline.earnings import Claim, Earnings, state_values, undiscounted_share
from action_gap.offline.interface import Fitted
from action_gap.offline.objective import states_at
from action_gap.tabular.table import TablePolicy
from action_gap.training.watching import Kept, Watch, error_ratio

CHECKED_ROWS = 2_000
# One rare event among the held-out rows can raise their L2 that far, so the L1 must be higher too.
_FAR_ABOVE_L2, _FAR_ABOVE_L1 = 3, 1.5
# An L2 below this share of the targets' variance in one step is a close fit, however it compares.
_NEGLIGIBLE = 0.05
# In widths of the allowed range: the margin that only a few values may pass, that none may, and that means divergence.
_MARGIN, _FAR_OUTSIDE, _DIVERGED = 0.02, 0.5, 100
_FEW, _LITTLE_ADDED, _MOST_UNVALUED = 0.05, 0.2, 0.25
_WAY_OUT = "Log more episodes, or try --algo auto or a smaller model."


def guarded(watch: Watch, kept: Kept | None, is_neural: bool, guards: bool) -> Fitted:
    """The watched result, with the step that was kept and the warnings that it has earned."""
    fitted, warnings = watch.fitted, []
    went_back = kept is not None and kept.step < kept.last
    if watch.unseen and isinstance(watch.policy, TablePolicy):
        warnings += _unvalued_warnings(watch, watch.unseen)
    if watch.has_values and "train" in watch.samples:
        bounds = _allowed_range(watch)
        compounds = watch.bootstraps and not watch.samples["train"][0].terminated.all()
        if kept and went_back and compounds:
            warnings += _completed_values(watch, kept, *bounds)
        warnings += _range_warnings(watch, *bounds, is_neural)
        warnings += _runaway_warnings(watch, guards) if compounds else []
    if kept and went_back and (kept.ratio or 0) > _FAR_ABOVE_L2:
        warnings.append(
            f"The fit overfitted: by step {kept.last:,}, its L2 on training rows that it had set aside was "
            f"{kept.ratio:,.1f} times that on the others. It keeps the weights of step {kept.step:,}, which did best "
            f"there but may be rough. {_WAY_OUT}"
        )
    elif watch.unseen and "train" in watch.samples:
        warnings += _overfitting_warnings(watch)
    details = fitted.details | ({"kept_step": kept.step, "last_step": kept.last} if kept else {})
    return replace(fitted, details=details, warnings=fitted.warnings + warnings)


def _overfitting_warnings(watch: Watch) -> list[str]:
    errors = watch.errors()
    l1, l2 = (error_ratio(errors, norm) or 0.0 for norm in ("l1", "l2"))
    variance = watch.samples["train"][0].rewards.var() if watch.bootstraps else _target_variance(watch)
    if l2 <= _FAR_ABOVE_L2 or l1 <= _FAR_ABOVE_L1 or not errors["held_out_l2"] > _NEGLIGIBLE * variance > 0:
        return []
    return [
        f"The fit has overfitted, or held-out episodes are unlike the others: their L2 is {errors['held_out_l2']:.3g}, "
        f"against {errors['train_l2']:.3g} on the training rows. {_WAY_OUT}"
    ]


def _unvalued_warnings(watch: Watch, unseen: str) -> list[str]:
    if (share := np.isnan(watch.outcomes(unseen)[0]).mean()) <= _MOST_UNVALUED:
        return []
    return [
        f"The table has no value for {share:.0%} of held-out rows, as it never saw their state and action. "
        "Log more episodes, or use a learner that carries over between states, such as --algo trees."
    ]


def _target_variance(watch: Watch) -> float:
    return float(np.ma.masked_invalid(watch.outcomes("train")[1]).var(axis=0).filled(0.0).mean())


def _allowed_range(watch: Watch) -> tuple[float, float]:
    memory, objective = watch.samples["train"][0], watch.fitted.objective
    if objective is None or objective.horizon is None:
        return value_range(memory.transitions(watch.gamma), objective.slack if objective else 0.0)
    sums = memory.returns(watch.gamma, objective.horizon)
    sums = sums[~np.isnan(sums)]
    return (float(sums.min()), float(sums.max())) if len(sums) else (-math.inf, math.inf)


def _runaway_warnings(watch: Watch, is_fatal: bool) -> list[str]:
    """Neither the training rows nor any that were set aside may bear the values out."""
    slack = watch.fitted.objective.slack if watch.fitted.objective else 0.0
    if slack == math.inf:  # an unknown operator's values can be held against nothing
        return []

    def runaway(name: str) -> Claim | None:
        claim = Earnings(watch.samples[name][0], watch.gamma, slack, watch.seed).claim(watch.policy)
        return claim if claim and claim.has_run_away else None

    if not (claim := runaway("train")) or (watch.can_steer and not runaway("set_aside")):
        return []
    problem = f"The fit has run away: {claim.in_words(watch.offset)}."
    if is_fatal:
        raise DivergenceError(f"{problem} Log more episodes, or try --algo auto or --algo bc.")
    return [problem]


def _completed_values(watch: Watch, kept: Kept, low: float, high: float) -> list[str]:
    """Early weights have added up only the first few rewards. Add the constant that cancels their mean error.

    Returns a warning if that is much of the values.
    """
    (memory, rows), values = watch.samples["train"], state_values(watch.policy, *watch.samples["train"])
    predictions, targets = watch.outcomes("train")
    known = np.isfinite(lacking := (targets - predictions)[:, 0])
    if (objective := watch.fitted.objective) and objective.caveat:  # other actions' values may hold a penalty
        known &= memory.actions[rows] == watch.policy.choose(*states_at(memory, rows))
    if not len(values) or not (shares := undiscounted_share(memory, watch.gamma)[rows][known].sum()):
        return []
    room = min(low - values.min(), 0.0), max(high - values.max(), 0.0)
    watch.policy._raise_values(added := float(np.clip(lacking[known].sum() / shares, *room)))
    if abs(added) <= _LITTLE_ADDED * np.abs(values).mean():
        return []
    return [
        f"The values' common level is only a guess, since the weights of step {kept.step:,} of {kept.last:,} were "
        "kept, and it had not built up by then. To learn what the policy is worth, use eval --ope."
    ]


def _range_warnings(watch: Watch, low: float, high: float, is_neural: bool) -> list[str]:
    if not len(values := state_values(watch.policy, *watch.samples["train"])):
        return []
    excess, offset = np.maximum(low - values, values - high), watch.offset
    problem = (
        f"values run from {values.min() + offset:.4g} to {values.max() + offset:.4g}, and the rewards allow "
        f"{low + offset:.4g} to {high + offset:.4g}"
    )
    width = _width(watch, low, high)
    size = max(width, *(abs(end) for end in (low, high)))
    if is_neural and (not np.isfinite(values).all() or excess.max() > _DIVERGED * size):
        raise DivergenceError(f"Training diverged: {problem}. Lower --lr.")
    if not np.isfinite(values).all():
        return [f"{np.mean(~np.isfinite(values)):.0%} of the policy's values at logged states are not finite numbers."]
    if np.mean(excess > _MARGIN * width) <= _FEW and excess.max() <= _FAR_OUTSIDE * width:
        return []
    way_out = "Lower --lr, raise --steps, or try --algo auto." if is_neural else "Try --algo auto."
    return [f"The fit has not settled: {problem}. {np.mean(excess > 0):.0%} of them lie outside. {way_out}"]


def _width(watch: Watch, low: float, high: float) -> float:
    """That of the range. One that is open or a single point is measured by its ends and the rewards instead."""
    ends = max((abs(end) for end in (low, high) if math.isfinite(end)), default=0.0)
    if 1e-12 * ends < high - low < math.inf:
        return high - low
    return max(ends, float(np.abs(watch.samples["train"][0].rewards).max()), abs(watch.offset)) or 1.0
