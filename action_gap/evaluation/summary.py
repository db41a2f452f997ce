"""Evaluations for people: a column for each run, and only the rows that some run has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from action_gap.results import Block, Table, readable, with_interval, with_range

Result = Mapping[str, Any]

_RESULTS = {"passed": "passed", "failed": "failed", "inconclusive": "too little data"}


def _interval(mean: str, ends: str) -> Callable[[Result], Any]:
    return lambda result: None if result[mean] is None else with_interval(result[mean], result[ends])


def _inside(group: str, *keys: str) -> Callable[[Result], Any]:
    return lambda result: result[group] and " / ".join(readable(result[group][key]) for key in keys)


def _scaled(key: str) -> Callable[[Result], Any]:
    return lambda result: result[key] and f"{readable(result[key])} ({readable(result[f'{key}_scaled'])})"


def _checked(name: str, figure: Callable[[Result], Any]) -> Callable[[Result], Any]:
    def cell(result: Result) -> Any:
        found = (result["check_results"] or {}).get(name)
        return found and f"{readable(figure(result))}: {_RESULTS[found]}"

    return cell


def _cross_fitted(name: str) -> Callable[[Result], Any]:
    """An improvement that is in no ranking, as it is not from held-out episodes."""

    def cell(result: Result) -> Any:
        figure = None if result[name] is None else with_range(result[name], result[f"{name}_interval"])
        return None if result["ope_data"] else figure or result[f"{name}_withheld"]

    return cell


def _validated(result: Result) -> Any:
    unknown = "cannot tell" if result["check_results"] else None
    return {True: "yes", False: "no", None: unknown}[result["validated"]]


def _operator(result: Result) -> Any:
    if result["gap_median"] is not None and result["gap_factor"] is None:
        return f"{result['operator']}, not the true gaps"
    if result["gap_median"] is None or result["gap_factor"] == 1:
        return result["gap_median"] and result["operator"]
    return f"{result['operator']}, widens up to {readable(result['gap_factor'])}x"


_EVERY_ACTION = _inside("overlap", "every_action")
_ROWS: dict[str, str | Callable[[Result], Any]] = {
    "run": "run",
    "learner": lambda result: (
        result["algo"] + ("" if result["learner"] == result["algo"] else f": {result['learner']}")
    ),
    "irresolution": "irresolution",
    "gamma": lambda result: f"{result['gamma']:g}",
    "dataset": lambda result: result["dataset"] and Path(result["dataset"]).name,
    "errors are against": lambda result: None if result["l1"] is None else f"the {result['target']} target",
    "  L1 (scaled)": _scaled("l1"),
    "  L2 (scaled)": _scaled("l2"),
    "return, 95% interval": _interval("return_mean", "return_interval"),
    "  logged episodes, undiscounted": _interval("behaviour_return", "behaviour_interval"),
    "  oracle, same starts": "optimal_return",
    "median gap": "gap_median",
    "  made by": _operator,
    "  5% / 25% / 75% / 95%": _inside("gap_quantiles", "0.05", "0.25", "0.75", "0.95"),
    "  kappa": "kappa",
    "median shortfall of the logged action": "shortfall_median",
    "  5% / 25% / 75% / 95% ": _inside("shortfall_quantiles", "0.05", "0.25", "0.75", "0.95"),
    "  tolerance": "tolerance",
    "  share of logged actions within it": "near_best_share",
    "  median width of the range within it": lambda result: (
        " / ".join(map(readable, (result["near_best_width"] or {}).values())) or None
    ),
    "judged against": lambda result: result["truth"] and f"{result['truth']}, at {result['truth_states']:,} states",
    "  true median gap": "true_gap_median",
    "  true median shortfall": "true_shortfall_median",
    "  agreement": "agreement",
    "  regret": "regret",
    "  relative regret": "relative_regret",
    "  gap error": "gap_error",
    "  shortfall error": "shortfall_error",
    "  its own, by a finer grid": _inside("oracle_error", "agreement", "regret", "gap_error"),
    "  its own standard error in a gap": _inside("rollout_error", "standard_error"),
    "  share of gaps that it resolves": _inside("rollout_error", "resolved_share"),
    "gaps validated": _validated,
    "  calibration slope (should be 1)": _checked(
        "calibration", _interval("calibration_slope", "calibration_interval")
    ),
    "  score (should be above 0)": _checked("score", _interval("gap_score", "gap_score_interval")),
    "  placebo slope (should be 0)": _checked("placebo", _interval("placebo_slope", "placebo_interval")),
    "  mean value / the most earned": _checked(
        "values", lambda result: f"{readable(result['high_value'])} / {readable(result['most_earned'])}"
    ),
    "share that history explains": _checked("history", lambda result: result["history_share"]),
    "logged states with every action in play": lambda result: (
        _checked("overlap", _EVERY_ACTION)(result) or _EVERY_ACTION(result)
    ),
    "  with only one": _inside("overlap", "one_action"),
    "improvement of its best actions": _cross_fitted("improvement"),
    "improvement of its cautious policy": _cross_fitted("cautious_improvement"),
    "counterfactual median gap": _inside("counterfactual", "true_gap_median"),
    "  agreement ": _inside("counterfactual", "agreement"),
    "  regret ": _inside("counterfactual", "regret"),
    "  gap error ": _inside("counterfactual", "gap_error"),
}


def side_by_side(results: Sequence[Result]) -> Iterator[Block]:
    rows = {
        label: [result[cell] if isinstance(cell, str) else cell(result) for result in results]
        for label, cell in _ROWS.items()
    }
    rows = {label: cells for label, cells in rows.items() if any(cell is not None for cell in cells)}
    # With no return above it, the indented row would seem to belong to the errors.
    renamed = (
        {}
        if "return, 95% interval" in rows
        else {"  logged episodes, undiscounted": "logged episodes' return, undiscounted"}
    )
    yield Table([[renamed.get(label, label), *cells] for label, cells in rows.items()], has_header="run" in rows)
    notes: dict[str, list[str]] = {}
    for result in results:
        for note in result["notes"]:
            notes.setdefault(note, []).append(result["run"] or result["algo"])
    for note, runs in notes.items():
        yield f"Note: {note}" if len(runs) == len(results) else f"Note on {', '.join(runs)}: {note}"
    for result in results:
        if result["plots"]:
            yield f"Plots: {Path(result['plots'][0]).parent}"
