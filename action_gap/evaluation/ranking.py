"""Off-policy estimates for people: runs ranked by fitted Q evaluation, each with its improvement on the logs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from action_gap.results import Block, Table, with_range

Result = Mapping[str, Any]

_HEADER = ("rank", "run", "improvement", "FQE", "doubly robust", "importance sampling", "effective episodes", "")
_LEGEND = (
    "Runs are ranked by the lower end of FQE's interval, which is what the logs can vouch for.\n"
    "Brackets hold 95% intervals. They cover the luck of which episodes were logged, not a model's\n"
    "bias, actions that the logs lack, or anything that the behaviour saw and the logs left out."
)


def ranking(results: Sequence[Result]) -> Iterator[Block]:
    """Values at different gammas or on different episodes cannot be compared, so each such group has its own table."""
    groups: dict[tuple[float, str], list[Result]] = {}
    for result in results:
        if result["ope_data"] is not None:
            groups.setdefault((result["gamma"], result["ope_data"]), []).append(result)
    for group in groups.values():
        yield from _group(group)
    if len(groups) > 1:
        yield "\nThese runs differ in gamma or in their evaluation data. Compare only within a table."
    if groups:
        yield _LEGEND


def _group(results: list[Result]) -> Iterator[Block]:
    first = results[0]
    gamma = "" if first["improvement_horizon"] == 1 else f" at gamma {first['gamma']:g}"
    yield f"\nFrom {first['ope_episodes']:,} episodes{gamma}, estimates of {first['improvement_measure']}:"
    ranked = sorted(results, key=_vouched_for, reverse=True)
    # Where no episode was cut, the two rows of the logs are one.
    is_cut = first["behaviour_value"] != first["logged_discounted_return"]
    continued = with_range(first["behaviour_value"], first["behaviour_value_interval"])
    as_logged = with_range(first["logged_discounted_return"], first["logged_discounted_interval"])
    logs = [
        ["", "logged behaviour, continued", "", continued, "", "", "", ""],
        ["", "logged episodes, as cut", "", "", "", as_logged, first["ope_episodes"], ""],
    ]
    whole = [["", "logged behaviour", "", continued, "", as_logged, first["ope_episodes"], ""]]
    runs = (row for rank, result in enumerate(ranked, 1) for row in _rows(rank, result))
    yield Table([_HEADER, *runs, *(logs if is_cut else whole)])
    if is_cut:
        yield (
            "The improvement is over the logged behaviour, continued. Like FQE and doubly robust, it runs past any "
            "time\nlimit. Importance sampling stops where the logs do. Compare within a column."
        )
    if first["probabilities"] == "estimated":
        yield "The logs have no action_prob, so the behaviour's chances were estimated from the states."


def _vouched_for(result: Result) -> float:
    """A fit strays furthest, and most often upward, for the policies that the logs say least about."""
    if result["fqe_value"] is None:
        return -math.inf
    return result["fqe_interval"][0] if result["fqe_interval"] else result["fqe_value"]


def _rows(rank: int, result: Result) -> list[list[Any]]:
    def cell(name: str, key: str) -> str:
        return with_range(result[key], result[f"{name}_interval"])

    own = [
        *(
            None if result["fqe_value"] is None else rank,
            result["run"] or result["algo"],
            cell("improvement", "improvement"),
        ),
        *(cell(name, f"{name}_value") for name in ("fqe", "dr", "wpdis")),
        result["effective_episodes"],
        "no rank: see its notes" if result["fqe_value"] is None else "see its warnings" if result["warnings"] else "",
    ]
    if not result["cautious_improvement"]:
        return [own]
    return [own, ["", "  only where decided", cell("cautious_improvement", "cautious_improvement"), *[""] * 5]]
