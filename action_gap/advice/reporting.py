"""From estimates to the parts of an answer, in the user's labels and in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from action_gap.advice import answer
from action_gap.advice.naming import Names, label_text
from action_gap.inference.budget import Budget
from action_gap.inference.decisions import Decisions
from action_gap.inference.descriptions import Description, described
from action_gap.inference.effects import HANDFUL, Average, Effect, Obstacle, average_effects, detectable, often_lost
from action_gap.inference.rules import Rule
from action_gap.inference.schedule import BestPlan
from action_gap.inference.scores import Scores
from action_gap.inference.sensitivity import Robustness, effect_robustness, gain_robustness
from action_gap.inference.worth import Worth

# A description that is right for fewer rows than this is called rough, and fewer rows than this are not "all".
_NEARLY_ALL = 0.99
_MOSTLY, _MOST_LIMITS = 0.95, 6
_SPENT = "{:.0%} of rows got it where the logs show no alternative, which alone uses up the budget"


class Reporter:
    """`units` is the word for the logs' independent groups of rows."""

    def __init__(self, scores: Scores, names: Names, units: str, level: float) -> None:
        self._scores, self._rows, self._names, self._units, self._level = (
            scores,
            scores.logs.decisions,
            names,
            units,
            level,
        )

    def effect(self, effect: Effect, plan: BestPlan | None) -> answer.Effect:
        shown = detectable(effect.overall.estimate, self._rows.cluster_count, self._level)
        return answer.Effect(
            self._average(effect, effect.overall, on_treated=False),
            action=self._names.actions[effect.action],
            versus=self._names.actions[effect.versus],
            stage=effect.stage,
            stage_name=None if effect.stage is None else self._names.stages[effect.stage],
            on_treated=self._average(effect, effect.on_treated, on_treated=True),
            with_best_later=self._with_best_later(effect, plan),
            detectable=shown and shown._asdict(),
        )

    def finding(self, rule: Rule) -> answer.FoundRule:
        applies = rule.applies(self._rows.features) & self._scores.has_return
        covered, only = applies & self._scores.shown[:, rule.action], None
        if covered.sum() < _MOSTLY * (applies & self._rows.offered[:, rule.action]).sum():
            only = self._who(described(self._rows, applies, covered)) or "the cases in which the logs tried it"
        return answer.FoundRule(
            only=only,
            when=self._names.when(rule.conditions),
            conditions=self._names.conditions(rule.conditions),
            action=self._names.actions[rule.action],
            share=float(covered.sum() / self._scores.has_return.sum()),
            taken=float(np.mean(self._rows.actions[covered] == rule.action)),
            gain=rule.gain.value,
            interval=rule.interval,
            robustness=self._robustness(
                gain_robustness(self._scores, self._names.columns, rule.action, applies, rule.interval)
            ),
        )

    def budget(self, found: Budget | None, action: int, versus: int, share: float) -> dict[str, Any]:
        asked = {"action": self._names.actions[action], "versus": self._names.actions[versus], "share": share}

        def withheld(reason: str) -> dict[str, Any]:
            return asked | {"withheld": reason, "tiers": [], "gain": None, "interval": None}

        if found is None:
            return withheld("too few rows show both actions")
        if found.committed >= share:
            return withheld(_SPENT.format(found.committed))
        if not np.ptp(self._scores.returns[self._scores.has_return]):
            return withheld("the outcome never varies")
        tiers = [
            {"when": self._names.when(each.conditions), "conditions": self._names.conditions(each.conditions)}
            | {"share": each.share, "portion": each.portion}
            for each in found.tiers
        ]
        curve = [{"share": at.share, **self._worth(at.by_tiers), "at_random": at.at_random.known} for at in found.curve]
        more = {"used": found.used, "over_random": self._worth(found.over_random), "tiers": tiers, "curve": curve}
        return asked | {"withheld": None} | self._worth(found.gain) | more

    def limits(self, effects: Sequence[answer.Effect], unfollowed: Sequence[int]) -> list[str]:
        """What cannot be known, each said once. `unfollowed` numbers the findings that the policy leaves out."""
        found = [
            f"Finding {number} is only for the cases in which its action had a logged chance, and the features do not "
            "tell which those are. So the run's advice for new cases, and what that is worth, leave it out. "
            "Import the column that tells them, as a feature or with --allowed."
            for number in unfollowed
        ]
        if (lost := often_lost(self._scores)) is not None:
            found.append(
                f"Episodes are cut off more often after action {label_text(self._names.actions[lost])} than after "
                "others, and their last rows are left out. If those who left were doing better or worse than those who "
                "stayed, every figure here is biased."
            )
        found += [each.unknown for each in effects if each.unknown]
        if (features := self._rows.features.shape[1]) >= len(self._rows):
            found.append(
                f"There are {features:,} features and only {len(self._rows):,} rows, too few to allow for them all or "
                "to tell which of them matter. Unless the actions were given at random, the effects may be confounded."
            )
        found += [
            f"The effect of {label_text(each.action)}{self._at(each.stage)} is for the {each.share:.0%} of rows in "
            f"which the logs tried both it and {label_text(each.versus)}{f': {each.who}' if each.who else ''}."
            for each in effects
            if each.interval and (each.share or 0) < _NEARLY_ALL
        ]
        found += [
            f"The effect of {label_text(each.action)}{self._at(each.stage)} on those who got it is for "
            f"{treated.share:.0%} of them{f': {treated.who}' if treated.who else ''}."
            for each in effects
            if not each.interval and (treated := each.on_treated).interval and (treated.share or 0) < _NEARLY_ALL
        ]
        found = list(dict.fromkeys(found))
        more = [f"{len(found) - _MOST_LIMITS} more effects have such limits."] * (len(found) > _MOST_LIMITS)
        return found[:_MOST_LIMITS] + more

    def _average(self, effect: Effect, average: Average, on_treated: bool) -> answer.Average:
        return answer.Average(
            estimate=average.estimate.known,
            interval=average.estimate.interval(self._level),
            unknown=average.obstacle and self._why(effect, average),
            share=average.share,
            who=self._who(average.who),
            robustness=self._robustness(
                effect_robustness(self._scores, self._names.columns, effect, self._level, on_treated=on_treated)
            ),
        )

    def _with_best_later(self, effect: Effect, plan: BestPlan | None) -> dict[str, Any] | None:
        if plan is None or effect.stage is None or effect.stage == len(plan.by_stage) - 1 or effect.overall.obstacle:
            return None
        (found,) = (
            each for each in average_effects(plan.by_stage[effect.stage], effect.versus) if each.action == effect.action
        )
        return {"estimate": found.overall.estimate.known, "interval": found.overall.estimate.interval(self._level)}

    def _why(self, effect: Effect, average: Average) -> str:
        action, versus = (label_text(self._names.actions[each]) for each in (effect.action, effect.versus))
        at, units = self._at(effect.stage), self._units
        within = f", in {effect.clusters} {units}" if effect.clusters < effect.times else ""
        reasons: dict[Obstacle | None, str] = {
            Obstacle.CONSTANT_OUTCOME: "The outcome never varies, so the logs cannot show what would change it.",
            Obstacle.FEW_CLUSTERS: f"No effect{at} can be told from luck with {HANDFUL} or fewer {units}.",
            Obstacle.RARE_ACTION: f"Action {action} was taken{at} only {effect.times} time(s){within}, so its effect "
            "cannot be known.",
            Obstacle.RARE_BASELINE: f"Action {versus} was taken{at} in too few {units} to measure effects from. Name "
            "another with --versus.",
            Obstacle.LITTLE_OVERLAP: f"The logs tried both {action} and {versus}{at} in only {average.share:.0%} of "
            "rows like each other, so its effect on everyone cannot be known.",
        }
        return reasons[average.obstacle]

    def _who(self, found: Description | None) -> str | None:
        if found is None:
            return None
        those = "roughly " * (found.accuracy < _NEARLY_ALL) + "all but " * found.all_but + "those"
        return f"{those} {self._names.when(found.conditions)}"

    def _at(self, stage: int | None) -> str:
        return "" if stage is None else f" at {self._names.stages[stage]}"

    def _robustness(self, found: Robustness | None) -> dict[str, Any] | None:
        if found is None:
            return None
        return found._asdict() | {"feature": None if found.feature is None else self._names.column_names[found.feature]}

    def _worth(self, worth: Worth) -> dict[str, Any]:
        return {"gain": worth.value, "interval": worth.interval(self._level)}


def unknown_effects(rows: Decisions, names: Names, versus: int, reason: str) -> list[answer.Effect]:
    unknown = answer.Average(unknown=reason)
    others = [label for index, label in enumerate(names.actions) if index != versus]
    return [answer.Effect(unknown, action=label, versus=names.actions[versus], on_treated=unknown) for label in others]


def tallies(rows: Decisions, names: Names) -> list[dict[str, Any]]:
    """How often each logged action was taken, and its plain mean reward."""
    counts, totals = (np.bincount(rows.actions, each, rows.action_count) for each in (None, rows.rewards))
    return [
        {"action": names.actions[index], "rows": int(counts[index]), "mean_reward": totals[index] / counts[index]}
        for index in np.flatnonzero(counts)
    ]
