"""From a study's rows to one estimate over seeds for each task, series, irresolution and measure."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap.inference.estimate import interquartile_mean, plain_mean

if TYPE_CHECKING:
    import pandas as pd

MEASURES = {
    "return_mean": "return",
    "normalized_score": "normalized score",
    "gap_median": "median gap",
    "agreement": "agreement",
    "regret": "regret",
    "relative_regret": "relative regret",
    "gap_error": "gap error",
    "shortfall_median": "median shortfall",
    "shortfall_error": "shortfall error",
    "fqe_value": "FQE value",
}
COMPARED = ("return_mean", "agreement", "regret", "fqe_value")


def summarise(results: "pd.DataFrame") -> "pd.DataFrame":
    """A row for each task, series and irresolution, the oracle's first. Each measure has a `_low` and a `_high`."""
    import pandas as pd

    rows = []
    for task, cells in seeds_of(results).groupby("task", sort=False):
        rows += [{"task": task, "series": name, "oracle": True, **row} for name, row in _oracles(cells[~cells.chooses])]
        for name, series in cells.groupby("series", sort=False):
            for irresolution, runs in series.groupby("irresolution"):
                row = {"task": task, "series": name, "oracle": False, "irresolution": irresolution, "seeds": len(runs)}
                for measure in MEASURES:
                    found = interquartile_mean(runs[measure].to_numpy()) if is_whole(runs, measure) else [None] * 3
                    row |= zip(_columns(measure), found, strict=True)
                rows.append(row)
    numbers = [column for measure in MEASURES for column in _columns(measure)]
    table = pd.DataFrame(rows, columns=["task", "series", "oracle", "irresolution", "seeds", *numbers])
    return table.astype(dict.fromkeys(numbers, float))


def differences(results: "pd.DataFrame", versus: str) -> "pd.DataFrame":
    """Each other series minus that one, at each task and irresolution: the mean over the seeds that both have.

    Where a setting splits that one into several series, each other is set against the one with its own setting.
    Cells of one seed may share their first weights and their batches, so the interval is that of paired samples.
    """
    import pandas as pd

    rows = []
    for (task, irresolution), cells in seeds_of(results).groupby(["task", "irresolution"], sort=False):
        for runs, usual in _pairs(cells.set_index("seed"), versus, _settings(results)):
            if (seeds := runs.index.intersection(usual.index)).empty:
                continue
            row = {"task": task, "series": runs.series.iloc[0], "versus": usual.series.iloc[0]}
            row |= {"irresolution": irresolution, "seeds": len(seeds)}
            for measure in COMPARED:
                if is_whole(runs, measure) and is_whole(usual, measure):
                    lead = plain_mean((runs[measure] - usual[measure])[seeds].to_numpy(float))
                    row |= zip(_columns(measure), (lead.value, *(lead.interval(0.95) or (None, None))), strict=True)
            rows.append(row)
    numbers = [column for measure in COMPARED for column in _columns(measure)]
    table = pd.DataFrame(rows, columns=["task", "series", "versus", "irresolution", "seeds", *numbers])
    return table.astype(dict.fromkeys(numbers, float))


def _pairs(cells: "pd.DataFrame", versus: str, settings: list[str]) -> Iterator[tuple["pd.DataFrame", "pd.DataFrame"]]:
    """Each other series with each of that label's that has the same settings or, if none has, with all of those."""
    is_usual = cells.series == versus if (cells.series == versus).any() else cells.label == versus
    varying = [key for key in settings if cells[is_usual][key].nunique(dropna=False) > 1]
    usual = [runs for _, runs in cells[is_usual].groupby("series", sort=False)]
    for _, runs in cells[~is_usual].groupby("series", sort=False):
        alike = [each for each in usual if each[varying].iloc[0].equals(runs[varying].iloc[0])]
        yield from ((runs, each) for each in alike or usual)


def _settings(results: "pd.DataFrame") -> list[str]:
    return ["learner", "dataset", *results.attrs["study"]["options"]]


def seeds_of(results: "pd.DataFrame") -> "pd.DataFrame":
    """The cells that are done, one for each `task`, `series`, irresolution and seed.

    A task is an environment, or the dataset where there is none. Nothing is pooled or compared across tasks.
    """
    import pandas as pd

    # A study that an earlier release ran lacks the newer measures.
    done = results[results.status == "done"].assign(**{name: np.nan for name in MEASURES if name not in results})
    settings = _settings(results)
    done = done.assign(
        task=done.env.astype(object).fillna(done.dataset).fillna(""),
        survivor=_survivors(results, settings),
        chooses=done.chooses_irresolution.notna() if "chooses_irresolution" in done else False,
    )
    done["series"] = pd.concat([_series(cells, settings) for _, cells in done.groupby("task")])
    # Seeds that chose for themselves stay together, at their middle choice: apart, each would be a biased sample.
    chosen = done[done.chooses].groupby(["task", "series"]).irresolution
    done.loc[done.chooses, "irresolution"] = chosen.transform(lambda holds: sorted(holds)[len(holds) // 2])
    return done.drop_duplicates(["task", "series", "irresolution", "seed"])  # as when one grid spells out a default


def is_whole(runs: "pd.DataFrame", measure: str) -> bool:
    """Seeds that alone have a measure, or alone did not fail, would be a biased sample."""
    return bool(runs[measure].notna().all() and not runs.survivor.any())


def _columns(measure: str) -> tuple[str, str, str]:
    return measure, f"{measure}_low", f"{measure}_high"


def _survivors(results: "pd.DataFrame", settings: list[str]) -> "pd.Series":
    """Whether each cell has a twin that failed. A failed cell lacks the `env` and `irresolution` that a fit finds."""
    keys, is_survivor = ["label", *settings], results.status.isin([])
    for _, cells in results.groupby(results[keys].astype(str).groupby(keys, dropna=False).ngroup()):
        chooses = "chooses_irresolution" in cells and cells.chooses_irresolution.notna().all()
        holds, failed = cells.irresolution.fillna(1) * (not chooses), cells.status == "failed"
        for hold, env in set(zip(holds[failed], cells.env[failed].fillna(""), strict=True)):
            is_survivor[cells.index] |= (holds == hold) & (cells.env == env if env else True)
    return is_survivor[results.status == "done"]


def _series(done: "pd.DataFrame", settings: list[str]) -> "pd.Series":
    """The label, and each setting that differs among its cells, so that only seeds are ever pooled.

    A label of the user's own may join settings that differ only between irresolutions.
    Where learners met different datasets, each names its own, or the figures would seem to compare them.
    """
    names = done.label.astype(object)
    unlabelled = done[done.label == done.learner]
    for label, cells in done.groupby("label"):
        levels = cells.groupby("irresolution" if (cells.label != cells.learner).all() else "label")
        varying = [key for key in settings if (levels[key].nunique(dropna=False) > 1).any()]
        if "dataset" not in varying and label in unlabelled.label.array and unlabelled.dataset.nunique() > 1:
            varying.append("dataset")
        if "chooses_irresolution" in cells and "chooses_irresolution" not in varying:
            varying.append("chooses_irresolution")
        for index, cell in cells.iterrows():
            known = cell[varying].dropna()
            names[index] = ", ".join([str(label), *(f"{key} {_short(value)}" for key, value in known.items())])
    return names


def _oracles(done: "pd.DataFrame") -> list[tuple[str, dict[str, Any]]]:
    """One curve if all series have the same optimum. Otherwise each series that differs brings its own."""
    curves: dict[str, dict[int, tuple[float, float]]] = {}
    for name, series in done.dropna(subset=["optimal_return", "true_gap_median"]).groupby("series", sort=False):
        levels = series.groupby("irresolution")[["optimal_return", "true_gap_median"]].median()
        points = {int(k): (row.optimal_return, row.true_gap_median) for k, row in levels.iterrows()}
        alike = (
            curve
            for curve in curves.values()
            if all(np.allclose(curve[k], points[k]) for k in curve.keys() & points.keys())
        )
        if (curve := next(alike, None)) is None:
            curves[str(name)] = points
        else:
            curve.update(points)
    return [
        ("oracle" if len(curves) == 1 else f"oracle of {name}", {"irresolution": k, "return_mean": r, "gap_median": g})
        for name, curve in curves.items()
        for k, (r, g) in sorted(curve.items())
    ]


def _short(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
