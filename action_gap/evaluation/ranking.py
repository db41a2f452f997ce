"""Off-policy estimates for people: runs ranked by fitted Q evaluation, each with its improvement on the logs."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from action_gap.evaluation.summary import Result, run_name
from action_gap.results import Block, Table, readable, with_range

_LEGEND = (
    "\nRuns are ranked by the lower end of the first interval, which is what the logs can vouch for. "
    "Brackets hold 95% intervals. They cover the luck of which episodes were logged, not a model's "
    "bias, actions that the logs lack, or anything that the behaviour saw and the logs left out."
)
_IMPROVEMENTS = {"improvement": "its best actions", "cautious_improvement": "its cautious policy"}


def ranking(results: Sequence[Result]) -> Iterator[Block]:
    """Values at different gammas or on different episodes cannot be compared, so each such group has its own table."""
    groups: dict[tuple[float, str], list[Result]] = {}
    for result in results:
        if result["ope_data"] is not None:
            groups.setdefault((result["gamma"], result["ope_data"]), []).append(result)
        elif result["improvement_measure"]:
            yield from _cross_fitted(result)
    for group in groups.values():
        yield from _group(group)
    if len(groups) > 1:
        yield "\nThese runs differ in gamma or in their evaluation data. Compare only within a table."
    if groups:
        yield _LEGEND


def _cross_fitted(result: Result) -> Iterator[Block]:
    """Improvements that are in no ranking, as they are not from held-out episodes."""
    yield (
        f"\nImprovement of {run_name(result)} on the logs, in {result['improvement_measure']}, with its interval. "
        "Higher is better."
    )
    known = [(f"  {what}", _figure(result, key, key)) for key, what in _IMPROVEMENTS.items() if result[key] is not None]
    if known:
        yield Table(known, has_header=False)
    for key, what in _IMPROVEMENTS.items():
        if reason := result[f"{key}_withheld"]:
            yield f"That of {what} is withheld, as {reason}."


def _group(results: list[Result]) -> Iterator[Block]:
    first, ranked = results[0], sorted(results, key=_vouched_for, reverse=True)
    gamma = "" if first["improvement_horizon"] == 1 else f" at gamma {first['gamma']:g}"
    yield (
        f"\nFrom {first['ope_episodes']:,} logged episodes{gamma}, estimates of {first['improvement_measure']}. "
        "Higher is better."
    )
    is_cut = first["behaviour_value"] != first["logged_discounted_return"]
    behaviour = "  logged behaviour" + ", continued" * is_cut
    rows: list[Any] = ["\nValue by fitted Q evaluation, with the runs in order of rank"]
    for rank, result in enumerate(ranked, 1):
        if result["fqe_value"] is None:
            rows.append((f"  -  {run_name(result)}", "no rank: see its notes"))
        else:
            rows.append((f"  {rank}  {run_name(result)}", _figure(result, "fqe_value", "fqe")))
            rows += [("", "see its warnings")] * bool(result["warnings"])
    rows += [(behaviour, _figure(first, "behaviour_value", "behaviour_value")), "\nImprovement on the logged behaviour"]
    for result in ranked:
        rows.append((f"  {run_name(result)}", _figure(result, "improvement", "improvement")))
        if result["cautious_improvement"]:
            rows.append(("    only where decided", _figure(result, "cautious_improvement", "cautious_improvement")))
    if any(result["dr_value"] is not None for result in ranked):
        rows.append("\nValue by the doubly robust estimate")
        rows += [(f"  {run_name(result)}", _figure(result, "dr_value", "dr")) for result in ranked]
    rows.append("\nValue by importance sampling, which is surer with more effective episodes")
    for result in ranked:
        rows.append((f"  {run_name(result)}", _figure(result, "wpdis_value", "wpdis")))
        if result["effective_episodes"] is not None:
            rows.append(("    effective episodes", readable(result["effective_episodes"])))
    as_logged = _figure(first, "logged_discounted_return", "logged_discounted")
    yield Table([*rows, ("  logged episodes" + ", as cut" * is_cut, as_logged)], has_header=False)
    if is_cut:
        yield (
            "\nImportance sampling stops where the logs do, and the other estimates run past any time limit. "
            "Compare only under one heading."
        )
    if first["probabilities"] == "estimated":
        yield "\nThe logs have no action_prob, so the behaviour's chances were estimated from the states."


def _vouched_for(result: Result) -> float:
    """A fit strays furthest, and most often upward, for the policies that the logs say least about."""
    if result["fqe_value"] is None:
        return -math.inf
    return result["fqe_interval"][0] if result["fqe_interval"] else result["fqe_value"]


def _figure(result: Result, key: str, stem: str) -> str:
    return "not known" if result[key] is None else with_range(result[key], result[f"{stem}_interval"])
