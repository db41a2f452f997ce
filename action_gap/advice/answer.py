"""What `gaps` returns, and how that is printed."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from action_gap.advice.naming import label_text
from action_gap.results import Block, Part, Result, Table, readable, with_interval, with_range

if TYPE_CHECKING:
    import pandas as pd

Interval = tuple[float, float] | None
_MOST_PRINTED_EFFECTS = 12


class Average(Part):
    """An average effect.

    Attributes:
        estimate: In the units of the reward. It is None if the logs cannot support one.
        interval: Its two ends, at the run's level.
        unknown: A sentence that says why there is no estimate.
        share: The share of the rows asked about in which the logs tried what is compared. The estimate is for those.
        who: Those rows in words, if they are not all and a few conditions describe them.
        robustness: How strong an unlogged cause would have to be to take the interval to 0: the share that is `needed`,
            beside the `strongest` logged `feature`'s. It is None with logged chances, or if the interval holds 0.
    """

    estimate: float | None
    interval: Interval
    unknown: str | None
    share: float | None
    who: str | None
    robustness: dict[str, Any] | None


class Effect(Average):
    """The average effect of taking one action instead of another, once, if practice then goes on as logged.

    Attributes:
        action: The action's label.
        versus: The label of the action that it is measured from.
        stage: The stage, from 0, if episodes end on a schedule.
        stage_name: The same by the imported step column, such as "term 1".
        on_treated: The same `Average`, over the rows that took the action.
        with_best_later: Before the last of a few stages, the `estimate` and `interval` if the later stages take the
            actions that look best.
        detectable: The `size` of effect that these `units` would show four times in five, and the `units_for_half`.
    """

    action: Any
    versus: Any
    stage: int | None
    stage_name: str | None
    on_treated: Average
    with_best_later: dict[str, Any] | None
    detectable: dict[str, Any] | None


class FoundRule(Part):
    """A tested claim that an action beats the logged practice in some group of rows.

    Attributes:
        when: The group in words.
        conditions: The same as a list, each with a `feature`, a `relation` and a `value`.
        only: If the logs tried the action in only a part of the group, that part in words. The claim is for it alone.
        action: The action's label.
        share: The share of the rows that the claim is for.
        taken: The share of the group in which the logs took the action.
        gain: What taking it once adds, on average. It tends to be high, as the group was chosen for it.
        interval: Its two ends, which allow for that choice.
        robustness: As for an `Average`.
    """

    when: str
    conditions: list[dict[str, Any]]
    only: str | None
    action: Any
    share: float
    taken: float
    gain: float
    interval: tuple[float, float]
    robustness: dict[str, Any] | None


class Answer(Result):
    """What `gaps` found. It is a dict of all that `gaps --json` prints, in which what cannot be known is None.

    Each improvement has a key that ends in `_interval`, or a reason under `_withheld`, and `improvement_horizon` is the
    most steps that it counts as. `undecided_share` and `unsupported_share` are those of the other verdicts. With
    members, `beaten_share` is the share of logged actions that another clearly beats, `loss` the mean value that each
    gave up, and `drivers` each leading feature's share of the gap's variation. `checks` and `overlap` have the checks'
    figures. `irresolution` is the one that was kept, and `irresolutions` compares those that were given.

    Attributes:
        effects: An `Effect` for each other action, at each stage.
        findings: Each `FoundRule`. The chance that any is false is at most 1 - `level`.
        limits: Sentences that say what these logs cannot show.
        cautious_improvement: What following the findings and the decided verdicts gains over the logs.
        improvement: What always taking the action that looks best gains.
        improvement_measure: What both of those sum, in words.
        compared: With `compare`, the `improvement` of that column's rule, and its `interval` or why it is `withheld`.
        budget: With `budget`, the `tiers` that should get the action, their `gain`, and the `curve` of gain by share.
        decided_share: The share of logged states in which the best action is decided. It is 0 without members.
        check_results: The result of each check.
        members: How many were fitted.
        learner: Their learner's name.
        level: The confidence of every interval, finding and verdict.
        run: The run folder.
        report: The path of the report.
    """

    effects: list[Effect]
    findings: list[FoundRule]
    limits: list[str]
    cautious_improvement: float | None
    improvement: float | None
    improvement_measure: str | None
    compared: dict[str, Any] | None
    budget: dict[str, Any] | None
    decided_share: float
    check_results: dict[str, str] | None
    members: int
    learner: str | None
    level: float
    run: str
    report: str

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        effects = [Effect(each, on_treated=Average(each["on_treated"])) for each in stored["effects"]]
        return cls(stored, effects=effects, findings=list(map(FoundRule, stored["findings"])))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each effect, overall and on the treated, and then one for each finding."""
        import pandas as pd

        def row(kind: str, part: Mapping[str, Any], figure: Mapping[str, Any], value: float | None) -> tuple[Any, ...]:
            names = (part.get(name) for name in ("action", "versus", "stage", "when"))
            return kind, *names, figure["share"], value, *(figure["interval"] or (None, None))

        rows = [row("effect", each, each, each.estimate) for each in self.effects]
        rows += [row("on_treated", each, each.on_treated, each.on_treated.estimate) for each in self.effects]
        rows += [row("finding", each, each, each.gain) for each in self.findings]
        columns = ["kind", "action", "versus", "stage", "when", "share", "estimate", "low", "high"]
        return pd.DataFrame(rows, columns=columns, dtype=object).astype(dict.fromkeys(columns[-4:], float))

    def blocks(self) -> Iterator[Block]:
        yield from self._effect_blocks()
        yield from self.limits
        for number, each in enumerate(self.findings, 1):
            yield (
                f"Finding {number}: {each.when} ({each.share:.0%} of rows), action {label_text(each.action)} gains "
                f"{with_range(each.gain, each.interval)} over the practice."
                + (f" That is only for {each.only}." if each.only else "")
            )
        if self.members:
            yield from self._member_blocks()
        if self["verdicts"]["unsupported"] == 1 and not self.findings:
            yield "These logs cannot show which action is best."
        else:
            yield from self._worth_blocks()
        yield f"Wrote {self.run} in {readable(self['seconds'])} s. Open {self.report}."

    def _effect_blocks(self) -> Iterator[Block]:
        known = [each for each in self.effects if each.interval or each.on_treated.interval]
        rows = known[:_MOST_PRINTED_EFFECTS]
        columns: dict[str, list[str | None]] = {
            "at": [each.stage_name for each in rows],
            "action": [label_text(each.action) for each in rows],
            "versus": [label_text(each.versus) for each in rows],
            f"effect ({100 * self.level:g}% interval)": [_figure(each) for each in rows],
            "on those who got it": [_figure(each.on_treated) for each in rows],
            "if later stages do their best": [_figure(each.with_best_later) for each in rows],
        }
        if rows:
            yield "The average effect of each action, in the reward's units. Higher is better."
            yield Table(list(zip(*([name, *cells] for name, cells in columns.items() if any(cells)), strict=True)))
        if len(known) > len(rows):
            yield f"The report has {len(known) - len(rows)} more effects."

    def _member_blocks(self) -> Iterator[Block]:
        if self["irresolutions"]:
            rows = [
                (
                    *(row["irresolution"], f"{row['decided_share']:.0%}", row["value"]),
                    *(with_interval(row["value_lost"], row["value_lost_interval"]), "recommended" * row["recommended"]),
                )
                for row in self["irresolutions"]
            ]
            yield Table([("irresolution", "decided", "value", "value lost", ""), *rows])
        yield (
            f"By {self.members} members of {self.learner}, the best action is decided in {self.decided_share:.0%} of "
            f"logged states. The logged action is clearly beaten in {self['beaten_share']:.0%}."
        )
        yield "Checks: " + ", ".join(f"{name} {each}" for name, each in (self.check_results or {}).items()) + "."

    def _worth_blocks(self) -> Iterator[Block]:
        advises = bool(self.findings or self.decided_share)
        if not advises:
            sizes = sorted(each.detectable["size"] for each in self.effects if each.detectable)
            shown = f" These logs would probably have shown an effect of {readable(sizes[0])}" if sizes else ""
            if len(sizes) > 1:
                shown += f" where they measure best, and of {readable(sizes[-1])} where they measure worst"
            yield f"Nothing was found that clearly beats the practice.{shown}{'.' * bool(shown)}"
        yield f"An improvement is in {self.improvement_measure}."
        if advises:
            yield _worth("following this advice", self, "cautious_improvement", "cautious_improvement_")
        yield _worth("always taking the action that looks best", self, "improvement", "improvement_")
        if self.compared:
            yield _worth(f"the rule in {self.compared['column']}", self.compared, "improvement", "")
        if self.budget:
            yield from _budget_blocks(self.budget)


def _figure(found: Mapping[str, Any] | None) -> str | None:
    return with_range(found["estimate"], found["interval"]) if found else None


def _worth(what: str, found: Mapping[str, Any], key: str, prefix: str) -> str:
    withheld = found[f"{prefix}withheld"]
    figure = f"withheld, as {withheld}" if withheld else with_range(found[key], found[f"{prefix}interval"])
    return f"Improvement from {what}: {figure}."


def _budget_blocks(budget: Mapping[str, Any]) -> Iterator[Block]:
    opening = f"With action {label_text(budget['action'])} for at most {budget['share']:.0%} of rows"
    if budget["withheld"]:
        yield f"{opening}, the gain is withheld, as {budget['withheld']}."
        return
    yield (
        f"{opening}, this order gains {with_range(budget['gain'], budget['interval'])} a row over "
        f"{label_text(budget['versus'])} for all:"
    )
    tiers = [(tier["when"], f"{tier['share']:.0%}", f"{tier['portion']:.0%}") for tier in budget["tiers"]]
    yield Table([("who", "share of rows", "of them, served"), *tiers])
