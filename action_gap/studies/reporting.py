"""`report`: a study as one HTML page that needs nothing else, with its figures and table beside it."""

import base64
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from action_gap import __version__
from action_gap import common_options as common
from action_gap.data.formats.tables.spreadsheet import write_text_safely
from action_gap.errors import DataError, brief
from action_gap.files import REPORT, Output, PathLike
from action_gap.keywords import with_options
from action_gap.options import anything, option
from action_gap.plots.studies import against_irresolution, against_steps
from action_gap.runs.folder import RUNS
from action_gap.studies.cells import command_line
from action_gap.studies.curves import CURVES, curves_of
from action_gap.studies.summary import COMPARED, MEASURES, differences, summarise
from action_gap.studies.sweeping import RESULTS

if TYPE_CHECKING:
    import pandas as pd

PAGE = "report.html"
_HEADLINE = ("return_mean", "gap_median", "agreement", "regret")


@with_options()
def report(
    study: PathLike | None = None,
    *,
    out: PathLike | None = option(None, anything("DIR"), "The folder to write. [default: report/ in the study's]"),
    force: bool = common.FORCE,
) -> Path:
    """Write a study's figures and tables as one HTML page, and return the page's path.

    Cells that differ in more than their seed are separate series, unless a `label` joins them across irresolutions.
    Each task has its own panels. A point's interval comes from the winsorised variance, and below 20 seeds is at least
    as wide as that of the plain mean. From 2 to 24 seeds with symmetric scores, it holds the truth at least 90% of the
    time.

    Args:
        study: A folder that `sweep` wrote, or its results file. By default it is the newest under `runs/`.
    """
    source = results_file(study)
    output = Output(source.parent / "report" if out is None else out, REPORT, force=force, inputs=[source])
    results = read_results(source)
    summary, described = summarise(results), results.attrs["study"]
    measures = measures_in(summary)
    if not summary[~summary.oracle][list(measures)].notna().any(axis=None) and (results.status == "failed").any():
        raise DataError(f"A seed failed at every point, so none has a figure. See the column `error` of {source}.")
    if not measures:
        raise DataError("The cells have no return, gap or estimate to report. Give [eval] an env, or ope = true.")
    headline = headline_of(measures)
    title, tables = described["title"], {"summary": summary, "results": results}
    panels = {"overview": headline} | {measure: {measure: name} for measure, name in measures.items()}
    figures = {name: against_irresolution(summary, shown, title) for name, shown in panels.items()}
    captions = {
        name: f"Against irresolution: {', '.join(panels[name].values())}" for name in panels if name not in headline
    }
    if versus := described.get("versus"):
        tables["differences"] = differences(results, versus)
    if len(curves := curves_of(results, source.parent)):
        tables["curves"] = curves
        for measure, points in curves.groupby("measure", sort=False):
            figures[f"learning_{measure}"] = against_steps(points, CURVES[measure], title)
            captions[f"learning_{measure}"] = f"As learning goes: {CURVES[measure]}"
    with output.draft() as draft:
        draft.mkdir()
        for name, figure in figures.items():
            figure.savefig(draft / f"{name}.png", dpi=150)
            figure.savefig(draft / f"{name}.pdf")
        for name, table in tables.items():
            write_text_safely([pa.Table.from_pandas(table, preserve_index=False)], draft / f"{name}.csv")
        images = {caption: (draft / f"{name}.png").read_bytes() for name, caption in captions.items()}
        (draft / PAGE).write_text(_page(tables, measures, images), encoding="utf-8")
    return output.shown / PAGE


def measures_in(summary: "pd.DataFrame") -> dict[str, str]:
    return {measure: name for measure, name in MEASURES.items() if summary[measure].notna().any()}


def headline_of(measures: dict[str, str]) -> dict[str, str]:
    return {measure: name for measure, name in measures.items() if measure in _HEADLINE} or measures


def results_file(study: PathLike | None) -> Path:
    if study is not None:
        return Path(study, RESULTS) if Path(study).is_dir() else Path(study)
    if found := list(RUNS.glob(f"*/{RESULTS}")):
        return max(found, key=lambda path: path.stat().st_mtime)
    raise DataError(f"There is no study under {RUNS}/. Run `actiongap sweep`, or name the folder that it wrote.")


def read_results(path: Path) -> "pd.DataFrame":
    import pandas as pd

    try:
        results = pd.read_parquet(path)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read ({brief(error)}). Run `actiongap sweep` to write it.") from error
    if "study" not in results.attrs:
        raise DataError(f"{path} is not a study's results. Name a folder that `actiongap sweep` wrote.")
    if not (results.status == "done").any():
        raise DataError(f"No cell in {path} is done, so there is nothing to report.")
    return results


def _page(tables: dict[str, "pd.DataFrame"], measures: dict[str, str], images: dict[str, bytes]) -> str:
    import jinja2

    text = Path(__file__).with_name(PAGE).read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).from_string(text)
    results, leads = tables["results"], tables.get("differences")
    described = results.attrs["study"]
    return template.render(
        study=described,
        version=__version__,
        sweep=command_line("sweep", described["file"]),
        images={name: base64.b64encode(image).decode() for name, image in images.items()},
        measures=measures,
        points=_by_task(tables["summary"]),
        leads={} if leads is None else _by_task(leads),
        compared={measure: name for measure, name in measures.items() if measure in COMPARED},
        cells=results.astype(object).where(results.notna(), None).to_dict("records"),
        number=_number,
    )


def _by_task(table: "pd.DataFrame") -> dict[Any, Any]:
    tasks = table.groupby("task", sort=False)
    return {task: rows.sort_values("irresolution", kind="stable").dropna(axis=1, how="all") for task, rows in tasks}


def _number(value: Any) -> str:
    return "" if value is None or math.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
