"""Which plots an evaluation draws, and where they go."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.envs import pendulum
from action_gap.envs.matching import check_fit
from action_gap.envs.tasks import MOUNTAIN_CAR, Task
from action_gap.evaluation.comparison import action_columns, in_columns
from action_gap.evaluation.gap_report import GapReport
from action_gap.evaluation.references.oracles import Oracle
from action_gap.evaluation.subject import Subject
from action_gap.files import Output
from action_gap.metrics import action_gaps, paired_gaps
from action_gap.metrics.gaps import greedy_regret
from action_gap.plots import gaps, phase_plane
from action_gap.plots.calibration import by_fifths
from action_gap.plots.canvas import save_figure
from action_gap.plots.losses import predicted_against_target
from action_gap.plots.phase_plane import Plane


def save_figures(
    subject: Subject,
    run: Path,
    folder: str,
    residuals: dict[str, np.ndarray],
    report: GapReport,
    task: Task | None,
    oracle: Oracle | None,
    fifths: list[dict[str, Any]] | None,
) -> list[str]:
    """Write into RUN/plots/FOLDER/, and return the paths. Evaluating again redraws them."""
    paths, title = [], run.resolve().name
    figures = [*_of_rows(subject, title, residuals, report), *_of_plane(subject, title, task, oracle)]
    for name, figure in figures + ([("calibration", by_fifths(fifths, title))] if fifths else []):
        place = f"plots/{folder}/{name}.png"
        save_figure(figure, Output.in_run(run, place))
        paths.append(str(run / place))
    return paths


def _of_rows(
    subject: Subject, title: str, residuals: dict[str, np.ndarray], report: GapReport
) -> Iterator[tuple[str, Any]]:
    objective = subject.objective
    if objective is None:
        return
    if residuals and not np.isnan(residuals["residual"]).all():
        figure = predicted_against_target(residuals["prediction"], residuals["target"], objective.target, title)
        yield "predicted_against_target", figure
    if report.values is None:
        return
    curves = {f"learned by {objective.operator}": action_gaps(report.values)}
    if report.compared:
        learned, true = paired_gaps(*report.compared)
        if objective.alpha:
            curves["with the widening divided out"] = action_gaps(report.compared[0])
        curves[f"true ({report.truth})"] = true
        if (has_gap := ~np.isnan(true)).any():
            yield (
                "learned_against_true",
                gaps.learned_against_true(learned[has_gap], true[has_gap], report.truth, title),
            )
    if any((curve > 0).any() for curve in curves.values()):
        yield "gap_distribution", gaps.distribution(curves, title)


def _of_plane(subject: Subject, title: str, task: Task | None, oracle: Oracle | None) -> Iterator[tuple[str, Any]]:
    if task is None or task.id not in (pendulum.ID, MOUNTAIN_CAR) or subject.spec.stages:
        return
    core: Any = task.sample.unwrapped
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
