"""Which plots an evaluation draws, and where they go."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap.envs import pendulum
from action_gap.envs.matching import check_fit
from action_gap.envs.tasks import MOUNTAIN_CAR, Task
from action_gap.errors import DataError
from action_gap.evaluation.comparison import action_columns, in_columns
from action_gap.evaluation.gap_report import GapReport
from action_gap.evaluation.references.oracles import Oracle
from action_gap.evaluation.result import Drawable, Evaluation
from action_gap.evaluation.subject import Subject
from action_gap.files import Output
from action_gap.metrics import action_gaps, paired_gaps
from action_gap.metrics.gaps import greedy_regret
from action_gap.plots import gaps, phase_plane
from action_gap.plots.calibration import by_fifths
from action_gap.plots.canvas import save_figure
from action_gap.plots.learning import learning_curves
from action_gap.plots.losses import predicted_against_target
from action_gap.plots.phase_plane import Plane
from action_gap.progress import progress_bar, tracked
from action_gap.runs.folder import Run, metric_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def title_of(subject: Subject) -> str:
    return subject.run.path.resolve().name if subject.run else subject.record.algo


def keep_for_plots(result: Evaluation, subject: Subject, residuals: dict[str, np.ndarray], report: GapReport) -> None:
    outcomes = (residuals["prediction"], residuals["target"]) if residuals else None
    found = Drawable(title_of(subject), subject.objective, outcomes, report.values, report.compared, report.truth)
    vars(result)["_drawable"] = found


@progress_bar("Drawing plots")
def save_figures(
    subject: Subject, run: Run, folder: str, result: Evaluation, task: Task | None, oracle: Oracle | None
) -> list[str]:
    """Write into RUN/plots/FOLDER/, and return the paths. Evaluating again redraws them."""
    found, fifths = result._drawable, result["calibration_fifths"]
    figures = {
        "learning": _learning(run, found.title),
        "predicted_against_target": errors(found),
        "learned_against_true": accuracy(found),
        "gap_distribution": distribution([found]),
        **dict(maps(subject, task, oracle)),
        "calibration": by_fifths(fifths, found.title) if fifths else None,
    }
    places = {f"plots/{folder}/{name}.png": figure for name, figure in figures.items() if figure}
    for place, figure in tracked(places.items(), "Saving plots", len(places)):
        save_figure(figure, Output.in_run(run.path, place))
    return [str(run.path / place) for place in places]


def _learning(run: Run, title: str) -> "Figure | None":
    with suppress(DataError):  # an evaluation needs no metrics.csv
        rows = metric_rows(run)
        if any("attempt" in row or "eval_return" in row for row in rows):
            return learning_curves([(title, rows)], title)
    return None


def errors(found: Drawable) -> "Figure | None":
    if not found.objective or not found.outcomes or np.isnan(np.subtract(*found.outcomes)).all():
        return None
    return predicted_against_target(*found.outcomes, found.objective.target, found.title)


def accuracy(found: Drawable) -> "Figure | None":
    if not found.compared:
        return None
    learned, true = paired_gaps(*found.compared)
    has_gap = ~np.isnan(true)
    return (
        gaps.learned_against_true(learned[has_gap], true[has_gap], found.truth, found.title) if has_gap.any() else None
    )


def distribution(several: Sequence[Drawable]) -> "Figure | None":
    """True gaps that are the same for several are drawn once."""
    curves: list[tuple[str, np.ndarray]] = []
    for found in several:
        if not found.objective or found.values is None:
            return None
        whose = f"{found.title}, " * (len(several) > 1)
        curves.append((f"{whose}learned by {found.objective.operator}", action_gaps(found.values)))
        if found.compared:
            if found.objective.alpha:
                curves.append((f"{whose}with the widening divided out", action_gaps(found.compared[0])))
            true = paired_gaps(*found.compared)[1]
            if not any(np.array_equal(true, earlier, equal_nan=True) for _, earlier in curves[:-1]):
                curves.append((f"{whose}true ({found.truth})", true))
    title = several[0].title if len(several) == 1 else ""
    return gaps.distribution(curves, title) if any((curve > 0).any() for _, curve in curves) else None


def maps(subject: Subject, task: Task | None, oracle: Oracle | None) -> Iterator[tuple[str, "Figure"]]:
    if task is None or task.id not in (pendulum.ID, MOUNTAIN_CAR) or subject.spec.stages:
        return
    core: Any = task.sample.unwrapped
    title = title_of(subject)
    speeds = (-core.max_speed, core.max_speed)
    if task.id == pendulum.ID:
        plane = Plane((-np.pi, np.pi), speeds, "angle (0 is upright)", "angular speed")
        observations = pendulum.observe(plane.points())
    else:
        plane = Plane((core.min_position, core.goal_position), speeds, "position", "speed")
        observations = plane.points().astype(np.float32)
    states, spec, objective = observations[:, check_fit(subject.spec, task)], subject.spec, subject.objective
    values = subject.plain_values(states)
    best = None if values is None else values.max(axis=1)
    levels = np.unique(np.ravel(spec.discrete_actions("").values)) if spec.discrete else None
    yield "phase_plane", phase_plane.value_and_action(plane, best, subject.policy.act(states).ravel(), levels, title)
    if oracle and values is not None and objective and objective.horizon is None and not objective.caveat:
        true = oracle.values_at(states)
        columns = action_columns(subject, oracle.judge.spec.discrete_actions("").values, oracle)
        learned = in_columns(values, columns, true.shape[1])
        maps = action_gaps(true), action_gaps(learned), greedy_regret(learned, true)
        yield "gap_maps", phase_plane.gap_maps(plane, *maps, title)
