"""Which plots an evaluation draws, and where they go."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from action_gap.envs import pendulum
from action_gap.envs.matching import check_fit
from action_gap.envs.tasks import MOUNTAIN_CAR, Task
from action_gap.evaluation.gap_report import GapReport, comparable_values, estimates_optimal_gaps
from action_gap.evaluation.truth import Oracle
from action_gap.metrics import action_gaps, paired_gaps
from action_gap.metrics.gaps import greedy_regret
from action_gap.plots import gaps, phase_plane
from action_gap.plots.canvas import save_figure
from action_gap.plots.losses import predicted_against_target
from action_gap.plots.phase_plane import Plane
from action_gap.policy import Policy, ValuePolicy
from action_gap.runs.folder import Run, record_of


def save_figures(
    run: Run,
    subject: str,
    policy: Policy,
    residuals: dict[str, np.ndarray],
    report: GapReport,
    task: Task | None,
    oracle: Oracle | None,
) -> list[str]:
    """Write to RUN/plots/SUBJECT/, and return the paths. Evaluating again redraws them."""
    paths = []
    for name, figure in [*_of_rows(run, residuals, report), *_of_plane(run, policy, task, oracle)]:
        paths.append(str(run.path / "plots" / subject / f"{name}.png"))
        save_figure(figure, paths[-1], force=True)
    return paths


def _of_rows(run: Run, residuals: dict[str, np.ndarray], report: GapReport) -> Iterator[tuple[str, Any]]:
    objective, title = record_of(run).objective, run.path.resolve().name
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
        yield "learned_against_true", gaps.learned_against_true(learned, true, report.truth, title)
    if any((curve > 0).any() for curve in curves.values()):
        yield "gap_distribution", gaps.distribution(curves, title)


def _of_plane(run: Run, policy: Policy, task: Task | None, oracle: Oracle | None) -> Iterator[tuple[str, Any]]:
    if task is None or task.id not in (pendulum.ID, MOUNTAIN_CAR):
        return
    core: Any = task.sample.unwrapped
    speeds = (-core.max_speed, core.max_speed)
    if task.id == pendulum.ID:
        plane = Plane((-np.pi, np.pi), speeds, "angle (0 is upright)", "angular speed")
        observations = pendulum.observe(plane.points())
    else:
        plane = Plane((core.min_position, core.goal_position), speeds, "position", "speed")
        observations = plane.points().astype(np.float32)
    states, objective, title = (
        observations[:, check_fit(run.spec, task)],
        record_of(run).objective,
        run.path.resolve().name,
    )
    values = policy.q_values(states).max(axis=1) if objective and isinstance(policy, ValuePolicy) else None
    levels = np.unique(np.ravel(run.spec.discrete_actions("").values)) if run.spec.discrete else None
    yield "phase_plane", phase_plane.value_and_action(plane, values, policy.act(states).ravel(), levels, title)
    if oracle and estimates_optimal_gaps(objective):
        learned, true = comparable_values(policy, objective, states, oracle), oracle.true_values(states)
        maps = action_gaps(true), action_gaps(learned), greedy_regret(learned, true)
        yield "gap_maps", phase_plane.gap_maps(plane, *maps, title)
