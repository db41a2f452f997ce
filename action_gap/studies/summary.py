"""From a study's rows to one estimate over seeds for each series, irresolution and measure."""

from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap.inference.estimate import interquartile_mean

if TYPE_CHECKING:
    import pandas as pd

MEASURES = {
    "return_mean": "return",
    "gap_median": "median gap",
    "agreement": "agreement",
    "regret": "regret",
    "relative_regret": "relative regret",
    "gap_error": "gap error",
    "shortfall_median": "median shortfall",
    "shortfall_error": "shortfall error",
    "fqe_value": "FQE value",
}


def summarise(results: "pd.DataFrame") -> "pd.DataFrame":
    """A row for each series and irresolution, the oracle's first. Each measure has a `_low` and a `_high` column."""
    import pandas as pd

    # A study that an earlier release ran lacks the newer measures.
    done = results[results.status == "done"].assign(**{name: np.nan for name in MEASURES if name not in results})
    settings = ["learner", "dataset", *results.attrs["study"]["options"]]
    done = done.assign(series=_series(done, settings), survivor=_survivors(results, settings))
    chooses = done.chooses_irresolution.notna() if "chooses_irresolution" in done else done.seed.isna()
    rows = [{"series": name, "oracle": True, **row} for name, row in _oracles(done[~chooses])]
    # Seeds that chose for themselves stay together, at their middle choice: apart, each would be a biased sample.
    middle = done[chooses].groupby("series").irresolution.transform(lambda chosen: sorted(chosen)[len(chosen) // 2])
    done.loc[chooses, "irresolution"] = middle
    done = done.drop_duplicates(["series", "irresolution", "seed"])  # as when a default is spelt out in one grid
    for name, series in done.groupby("series", sort=False):
        for irresolution, runs in series.groupby("irresolution"):
            row = {"series": name, "oracle": False, "irresolution": irresolution, "seeds": len(runs)}
            for measure in MEASURES:
                # Seeds that alone have a measure, or alone did not fail, would be a biased sample.
                is_whole = runs[measure].notna().all() and not runs.survivor.any()
                found = interquartile_mean(runs[measure].to_numpy()) if is_whole else [None] * 3
                row |= zip((measure, f"{measure}_low", f"{measure}_high"), found, strict=True)
            rows.append(row)
    table = pd.DataFrame(rows)
    numbers = [f"{measure}{end}" for measure in MEASURES for end in ("", "_low", "_high")]
    return table[["series", "oracle", "irresolution", "seeds", *numbers]].astype(dict.fromkeys(numbers, float))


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

    A label of the user's own may join settings that differ only between irresolutions, but never environments.
    Where learners met different datasets, each names its own, or the figures would seem to compare them.
    """
    names = done.label.astype(object)
    unlabelled = done[done.label == done.learner]
    for label, cells in done.groupby("label"):
        levels = cells.groupby("irresolution" if (cells.label != cells.learner).all() else "label")
        varying = [key for key in settings if (levels[key].nunique(dropna=False) > 1).any()]
        if "dataset" not in varying and label in unlabelled.label.array and unlabelled.dataset.nunique() > 1:
            varying.append("dataset")
        varying += ["env"] * (cells.env.nunique(dropna=False) > 1)
        if "chooses_irresolution" in cells and "chooses_irresolution" not in varying:
            varying.append("chooses_irresolution")
        for index, cell in cells.iterrows():
            known = cell[varying].dropna()
            names[index] = ", ".join([str(label), *(f"{key} {_short(value)}" for key, value in known.items())])
    return names


def _oracles(done: "pd.DataFrame") -> list[tuple[str, dict[str, Any]]]:
    """One curve if all series have the same optimum. Otherwise each series that differs brings its own."""
    curves: dict[str, dict[int, tuple[float, float]]] = {}
    environments = done.groupby("series").env.first()
    for name, series in done.dropna(subset=["optimal_return", "true_gap_median"]).groupby("series", sort=False):
        levels = series.groupby("irresolution")[["optimal_return", "true_gap_median"]].median()
        points = {int(k): (row.optimal_return, row.true_gap_median) for k, row in levels.iterrows()}
        alike = (
            curve
            for other, curve in curves.items()
            if environments[other] == series.env.iloc[0]
            and all(np.allclose(curve[k], points[k]) for k in curve.keys() & points.keys())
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
