"""From the members' values at a state to a verdict on its gap.

The best action's weakest lead is judged by the number of its rivals, as any might have come first by luck. Where few
logged states stand out, many of those would be flukes, so the bar rises further (Benjamini and Hochberg 1995).

A table has no allowance for bias. Its interval is around the gap before any shrinking, and also spans an estimate in
which other visits value each later state's best action than chose it, since the best of many noisy values is too high.
"""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.documents import typed
from action_gap.ensemble.familiarity import Familiarity
from action_gap.inference.behaviour import BehaviourModel
from action_gap.inference.checks import usual_values
from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.half_samples import Leads, deciding_p_value
from action_gap.inference.schedule import Schedule
from action_gap.metrics.gaps import action_gaps, tie_width, unwidened
from action_gap.runs.storage import read_arrays
from action_gap.spec import Spec

DECIDED, UNDECIDED, UNSUPPORTED = VERDICTS = ("decided", "undecided", "unsupported")
_RULES, _ARRAYS, _NOISE_KEY = "evidence.json", "evidence.npz", "doubt"


@dataclass(frozen=True)
class GapIntervals:
    """How sure a policy is of its gap at each of B states.

    For an operator that widens gaps, the interval is for the gap without that widening. A state is unlike the logged
    ones if it has a new category, lies over a tenth of a feature's range outside it, or is far from them all.

    Attributes:
        values: The value [B, A] of each action, as `q_values` gives it.
        best: The index [B] of the action with the highest value.
        runner_up: The index [B] of the next one.
        gap: The difference [B] between their values. It is NaN where fewer than two actions have a value.
        low: The lower end [B] of the interval for their true difference. It is -inf where the logs cannot tell.
        high: The upper end [B], or inf.
        support: The estimated chance [B] that the logs take the rarer of the two actions in such a state.
        verdict: For each state, "decided" if the best action beats every other, "unsupported" if the logs show too
            little there, and otherwise "undecided".
    """

    values: np.ndarray
    best: np.ndarray
    runner_up: np.ndarray
    gap: np.ndarray
    low: np.ndarray
    high: np.ndarray
    support: np.ndarray
    verdict: np.ndarray

    def without(self, unknown: np.ndarray) -> "GapIntervals":
        nothing = {"values": -np.inf, "gap": np.nan, "low": -np.inf, "high": np.inf, "support": 0.0}
        columns: dict[str, Any] = {
            name: np.where(unknown, each, getattr(self, name).T).T for name, each in nothing.items()
        }
        return replace(self, verdict=np.where(unknown, UNSUPPORTED, self.verdict), **columns)


def verdict_shares(verdicts: np.ndarray) -> dict[str, float]:
    return {verdict: float(np.mean(verdicts == verdict)) for verdict in VERDICTS}


class MemberValues(NamedTuple):
    """The policy's `values` [B, A], the `members`' [M, B, A], and any `unshrunk` ones as `Leads.of` takes them."""

    values: np.ndarray
    members: np.ndarray
    unshrunk: np.ndarray | None = None


@dataclass(frozen=True)
class VerdictRules:
    """`alpha` and `clip` are the objective's. No state gets a better verdict than `best_verdict`.

    `noise_p_value` is that of the gaps' being noise, and no state is decided at a level that asks for more. Gaps that
    are `distorted` on purpose say nothing of the true ones, and have no interval.

    Members share their learner's bias, which their spread cannot show. So an error is their spread times `widening`,
    combined with a share `bias` of the gap. Where outcomes showed gaps of some size to be off, `corrections` has that
    size and by how much, and intervals span the corrected gap too.
    """

    degrees: float
    alpha: float = 0.0
    clip: float | None = None
    widening: float = 1.0
    bias: float = 0.0
    corrections: tuple[tuple[float, float], ...] = ()
    best_verdict: str = DECIDED
    noise_p_value: float = 0.0
    distorted: bool = False

    def decides(self, level: float) -> bool:
        return self.best_verdict == DECIDED and self.noise_p_value < 1 - level

    def leads(self, member_values: MemberValues) -> Leads:
        clip = np.inf if self.clip is None else self.clip
        values, *members = (
            unwidened(each, self.alpha, clip) for each in (member_values.values, *member_values.members)
        )
        leads = Leads.of(values, np.stack(members), member_values.unshrunk, tie_width(values))
        gaps, shifts = np.reshape(self.corrections, (-1, 2)).T
        shift = np.interp(leads.estimate, gaps, shifts) if len(gaps) else leads.shift
        return leads._replace(error=self.error(leads.error, leads.estimate), shift=shift)

    def error(self, spread: np.ndarray, gap: np.ndarray) -> np.ndarray:
        return np.hypot(self.widening * spread, self.bias * gap)


@dataclass(frozen=True)
class Evidence:
    """What the logs add to the members' values. `p_values` are the sorted `Leads.p_values` at logged states.

    An action is supported where the `behaviour` gives it at least its one of the `cuts` [A]. One that the
    `schedule` does not offer at a stage is no rival there.
    """

    rules: VerdictRules
    p_values: np.ndarray
    behaviour: BehaviourModel
    cuts: np.ndarray
    familiarity: Familiarity
    schedule: Schedule | None = None

    def offered(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray | None:
        return self.schedule.offered(features, allowed) if self.schedule else allowed

    def chances(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        return self.behaviour.chances(features, self.offered(features, allowed))

    def tried(self, spec: Spec, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        """The actions [B, A] that a finding may advise. It is a claim about a group, which has its unusual states."""
        is_shown = (self.chances(features, allowed) >= self.cuts) & self.familiarity.spans(spec, features)[:, None]
        return is_shown if allowed is None else is_shown & allowed

    def favoured(self, features: np.ndarray, allowed: np.ndarray | None, values: np.ndarray) -> np.ndarray:
        """The actions [B, A] that the `values` [B, A] put no lower than what the practice does."""
        return values >= usual_values(values, self.chances(features, allowed))[1][:, None]

    def shown(self, spec: Spec, features: np.ndarray, chances: np.ndarray, member_values: MemberValues) -> np.ndarray:
        """The actions [B, A] of which the logs show enough."""
        is_valued = np.isfinite(member_values.values) & np.isfinite(member_values.members).all(axis=0)
        is_known = self.familiarity.knows(spec, features) & (self.rules.best_verdict != UNSUPPORTED)
        return is_valued & (chances >= self.cuts) & is_known[:, None]

    def judge(
        self, spec: Spec, features: np.ndarray, allowed: np.ndarray | None, member_values: MemberValues, level: float
    ) -> GapIntervals:
        rules, rows, values = self.rules, np.arange(len(features)), member_values.values
        leads, chances = rules.leads(member_values), self.chances(features, allowed)
        is_shown = self.shown(spec, features, chances, member_values)
        is_compared = is_shown[rows, leads.best] & is_shown[rows, leads.runner_up] & (leads.best != leads.runner_up)
        stands_out = leads.p_values(rules.degrees) <= deciding_p_value(self.p_values, level)
        stands_out &= rules.decides(level)
        # An action that the logs hardly took might be better than the best of the others.
        is_complete = (is_shown if allowed is None else is_shown | ~allowed).all(axis=1)
        verdict = np.select([~is_compared | (stands_out & ~is_complete), stands_out], [2, 0], 1)
        low, high = leads.interval(rules.degrees, level)
        gap = action_gaps(values)
        if member_values.unshrunk is not None:
            low, high = np.minimum(low, gap), np.maximum(high, gap)
        is_bounded = is_compared & (not rules.distorted)
        support = np.minimum(chances[rows, leads.best], chances[rows, leads.runner_up])
        return GapIntervals(
            *(values, leads.best, leads.runner_up, gap),
            *(np.where(is_bounded, low, -np.inf), np.where(is_bounded, high, np.inf)),
            *(np.where(np.isnan(gap), 0.0, support), np.array(VERDICTS)[verdict]),
        )

    def save(self, folder: Path) -> None:
        rules = asdict(self.rules)
        rules[_NOISE_KEY] = rules.pop("noise_p_value")
        (folder / _RULES).write_text(json.dumps(rules, indent=2) + "\n")
        arrays = {"doubts": self.p_values, "cuts": self.cuts, **self.behaviour.arrays(), **self.familiarity._asdict()}
        arrays |= self.schedule._asdict() if self.schedule else {}
        np.savez_compressed(folder / _ARRAYS, **arrays)

    @classmethod
    def load(cls, folder: Path, spec: Spec) -> Self:
        stored, arrays = json.loads((folder / _RULES).read_bytes()), read_arrays(folder / _ARRAYS)
        rules = typed(VerdictRules, stored | {"noise_p_value": stored.get(_NOISE_KEY, 0.0)})
        familiarity = Familiarity(*(arrays[name] for name in Familiarity._fields))
        behaviour = BehaviourModel.from_arrays(FeatureKinds.of(spec), arrays)
        schedule = Schedule(*(arrays[name] for name in Schedule._fields)) if "clocks" in arrays else None
        return cls(rules, arrays["doubts"], behaviour, arrays["cuts"], familiarity, schedule)
