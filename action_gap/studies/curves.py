"""A study's learning curves, as one estimate over seeds at each step."""

from pathlib import Path
from typing import TYPE_CHECKING

from action_gap.inference.estimate import interquartile_mean
from action_gap.runs.folder import Run
from action_gap.studies.summary import is_whole, seeds_of

if TYPE_CHECKING:
    import pandas as pd

CURVES = {"eval_return": "return", "agreement": "agreement", "gap_error": "gap error"}
_POINT = ["task", "irresolution", "series"]


def curves_of(results: "pd.DataFrame", folder: Path) -> "pd.DataFrame":
    """From the runs in the study's `folder`, if they are there. A curve has the steps that all its seeds reached."""
    import pandas as pd

    rows = []
    for point, cells in seeds_of(results).groupby(_POINT, sort=False):
        if not all((folder / run).is_dir() for run in cells.run):
            continue
        seeds = [Run(folder / cell.run).curve.assign(survivor=cell.survivor) for cell in cells.itertuples()]
        for step, found in pd.concat(seeds).groupby("step"):
            for measure in CURVES:
                if len(found) == len(cells) and is_whole(found, measure):
                    rows.append((*point, measure, step, len(found), *interquartile_mean(found[measure].to_numpy())))
    table = pd.DataFrame(rows, columns=[*_POINT, "measure", "step", "seeds", "value", "low", "high"])
    return table.astype(dict.fromkeys(("value", "low", "high"), float))
