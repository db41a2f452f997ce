"""Evaluations for people: a column for each run, and only the rows that some run has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from action_gap.results import WIDTH, Block, Table, as_text, readable

Result = Mapping[str, Any]
Cell = Callable[[Result], Any]

_RESULTS = {"passed": "passed", "failed": "failed", "inconclusive": "too little data"}
# A longer cell that all runs share is given once.
_NARROW = 15


def _at(key: str, inner: str | None = None) -> Cell:
    return lambda result: (result.get(key) or {}).get(inner) if inner else result.get(key)


def _share(key: str, inner: str | None = None) -> Cell:
    return lambda result: (
        None if (share := _at(key, inner)(result)) is None else f"{readable(100.0 * share).removesuffix('.0')}%"
    )


def _margin(key: str) -> Cell:
    def cell(result: Result) -> float | None:
        low, high = result[key] or (None, None)
        return None if low is None or high is None else (high - low) / 2

    return cell


def _check(name: str) -> Cell:
    return lambda result: _RESULTS.get(_at("check_results", name)(result))


def _scaled(key: str) -> Cell:
    return lambda result: None if result["scale"] == 1 else result[key]


def _validated(result: Result) -> str | None:
    return {True: "yes", False: "no", None: "cannot tell" if result["check_results"] else None}[result["validated"]]


def _widening(result: Result) -> str | None:
    if result["gap_median"] is None or result["gap_factor"] == 1:
        return None
    return "unknown" if result["gap_factor"] is None else f"{readable(result['gap_factor'])} times"


def _scores(of: str | None = None) -> list[tuple[str, Cell]]:
    """Those of the result itself, or of the part with that key."""

    def place(key: str) -> tuple[str, ...]:
        return (of, key) if of else (key,)

    return [
        ("agreement: takes the best action", _share(*place("agreement"))),
        ("regret: value lost, reward units", _at(*place("regret"))),
        ("  relative to a random policy's", _share(*place("relative_regret"))),
        ("gap error, relative to true gap", _share(*place("gap_error"))),
    ]


_SETTINGS: list[tuple[str, Cell]] = [
    ("learner", _at("algo")),
    ("  which chose", lambda result: None if result["learner"] == result["algo"] else result["learner"]),
    ("steps per decision (irresolution)", _at("irresolution")),
    ("discount per step (gamma)", lambda result: f"{result['gamma']:g}"),
    ("held-out data", lambda result: result["dataset"] and Path(result["dataset"]).name),
]
_WHICH_WAY = "Higher is better for agreement, and lower for regret and errors."
_SECTIONS: dict[str, list[tuple[str, Cell]]] = {
    "Return: the total reward of an episode, undiscounted. Higher is better.": [
        ("this policy", _at("return_mean")),
        ("  margin of error (95%)", _margin("return_interval")),
        ("  score: 0 random, 100 expert", _at("normalized_score")),
        ("the logged episodes", _at("behaviour_return")),
        ("  margin of error (95%)", _margin("behaviour_interval")),
        ("the oracle, from the same starts", _at("optimal_return")),
    ],
    "Action gap: the best action's lead over the second best, in reward units.\n"
    "A wide gap is easier to get right, but is no sign that it is right.": [
        ("median", _at("gap_median")),
        ("narrowest 5% are under", _at("gap_quantiles", "0.05")),
        ("widest 5% are over", _at("gap_quantiles", "0.95")),
        ("spread in powers of ten (kappa)", _at("kappa")),
        ("made by the operator", lambda result: None if result["gap_median"] is None else result["operator"]),
        ("  which widens them by up to", _widening),
    ],
    "Shortfall: how far the logged action's value is below the best one's, in reward units. "
    "Lower means that the logs had less to gain.": [
        ("median", _at("shortfall_median")),
        ("smallest 5% are under", _at("shortfall_quantiles", "0.05")),
        ("largest 5% are over", _at("shortfall_quantiles", "0.95")),
        ("tolerance", _at("tolerance")),
        ("  logged actions within it", _share("near_best_share")),
    ],
    "Leeway: the median width of the range of actions within that tolerance, in each action's units. "
    "Wider means that the choice matters less.": [],
    f"Accuracy, by the true values.\n{_WHICH_WAY}": [
        *_scores(),
        ("shortfall error, relative to true", _share("shortfall_error")),
        ("true median gap", _at("true_gap_median")),
        ("true median shortfall", _at("true_shortfall_median")),
        ("source of the true values", _at("truth")),
        ("states judged", _at("truth_states")),
    ],
    "The oracle is approximate too. Judged by a finer grid, it scores:": _scores("oracle_error"),
    "The rollouts are noisy too. Lower error is better, and more gaps resolved.": [
        ("standard error of a gap", _at("rollout_error", "standard_error")),
        ("gaps resolved", _share("rollout_error", "resolved_share")),
    ],
    f"Accuracy, by the counterfactual returns in the logs.\n{_WHICH_WAY}": [
        *_scores("counterfactual"),
        ("true median gap", _at("counterfactual", "true_gap_median")),
    ],
    "Error of its values, from their targets on held-out rows. Lower is better.": [
        ("mean absolute (L1), reward units", _at("l1")),
        ("  in the network's units", _scaled("l1_scaled")),
        ("mean squared (L2)", _at("l2")),
        ("  in the network's units", _scaled("l2_scaled")),
        ("kind of target", lambda result: None if result["l1"] is None else result["target"]),
    ],
    "Checks of the gaps against logged outcomes.": [
        ("gaps validated", _validated),
        ("outcomes match the gaps' sizes", _check("calibration")),
        ("  calibration slope, best at 1", _at("calibration_slope")),
        ("  margin of error", _margin("calibration_interval")),
        ("gaps help to predict outcomes", _check("score")),
        ("  score, better above 0", _at("gap_score")),
        ("  margin of error", _margin("gap_score_interval")),
        ("swapped actions show no effect", _check("placebo")),
        ("  placebo slope, best at 0", _at("placebo_slope")),
        ("  margin of error", _margin("placebo_interval")),
        ("values are within reach", _check("values")),
        ("  a tenth of its values are over", _at("high_value")),
        ("  the most that rewards bear out", _at("most_earned")),
        ("the previous step adds nothing", _check("history")),
        ("  share it explains, best at 0", _share("history_share")),
    ],
    "Overlap: the share of logged states in which actions had a real chance.": [
        ("all of them (higher is better)", _share("overlap", "every_action")),
        ("  enough to compare them", _check("overlap")),
        ("only one (lower is better)", _share("overlap", "one_action")),
    ],
}


def side_by_side(results: Sequence[Result]) -> Iterator[Block]:
    """Runs whose paths are too wide are numbered, and those that still do not fit go on in another table."""
    names = [result["run"] for result in results]
    if len(results) > 1 and not _fits(_table(results, names)):
        names = [f"run {number}" for number in range(1, len(results) + 1)]
        yield Table([(name, run_name(result)) for name, result in zip(names, results, strict=True)], has_header=False)
        yield ""
    start = 0
    for end in range(1, len(results) + 1):
        if end == len(results) or not _fits(_table(results[start : end + 1], names[start : end + 1])):
            yield from [""] * (start > 0)
            yield _table(results[start:end], names[start:end])
            start = end


def remarks(results: Sequence[Result]) -> Iterator[Block]:
    notes: dict[str, list[str]] = {}
    for result in results:
        for note in result["notes"]:
            notes.setdefault(note, []).append(run_name(result))
    plots = [("Plots:", str(Path(result["plots"][0]).parent)) for result in results if result["plots"]]
    if notes or plots:
        yield ""
    for note, runs in notes.items():
        yield f"Note: {note}" if len(runs) == len(results) else f"Note on {', '.join(runs)}: {note}"
    if plots:
        yield Table(plots, has_header=False)


def run_name(result: Result) -> str:
    return result["run"] or result["algo"]


def _table(results: Sequence[Result], names: Sequence[str | None]) -> Table:
    def rows(lines: Sequence[tuple[str, Cell]], indent: str) -> Iterator[list[Any]]:
        for label, cell in lines:
            first, *others = cells = [cell(result) for result in results]
            if others and len(readable(first)) > _NARROW and all(other == first for other in others):
                yield [indent + label, f"{readable(first)}, for all"]
            elif any(each is not None for each in cells):
                yield [indent + label, *cells]

    actions = dict.fromkeys(name for result in results for name in result["near_best_width"] or ())
    leeway = [(f"action {name}", _at("near_best_width", name)) for name in actions]
    table: list[Any] = [["run", *names]] if any(names) else []
    table += rows(_SETTINGS, "")
    for heading, lines in _SECTIONS.items():
        if filled := list(rows(lines or leeway, "  ")):
            table += [f"\n{heading}", *filled]
    return Table(table, has_header=any(names))


def _fits(table: Table) -> bool:
    whole = [row for row in table.rows if not isinstance(row, str) and len(row) == table.columns]
    return max(map(len, as_text([Table(whole, has_header=False)]).splitlines())) <= WIDTH
