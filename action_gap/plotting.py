"""The public plots: from what a user has in hand to a Matplotlib figure, which is not one of pyplot's."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from matplotlib.figure import Figure

from action_gap.advice.answer import Answer
from action_gap.advice.naming import effect_name
from action_gap.data.dataset import Dataset
from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError
from action_gap.evaluation import figures
from action_gap.evaluation.evaluating import evaluate
from action_gap.evaluation.references.interface import NoTruth
from action_gap.evaluation.references.oracles import find_oracle
from action_gap.evaluation.result import Drawable, Evaluation
from action_gap.evaluation.subject import Subject
from action_gap.evaluation.validating import UNCHECKED
from action_gap.files import PathLike
from action_gap.options import one_of
from action_gap.plots.calibration import by_fifths
from action_gap.plots.datasets import overview
from action_gap.plots.effects import drawn_effects, forest, gain_by_share
from action_gap.plots.learning import learning_curves
from action_gap.plots.losses import loss_curves
from action_gap.plots.studies import against_irresolution
from action_gap.policy import Policy
from action_gap.runs.folder import Run, metric_rows
from action_gap.studies.reporting import headline_of, measures_in, read_results, results_file
from action_gap.studies.summary import summarise

Judged = PathLike | Policy | Evaluation


def plot_learning(runs: PathLike | Iterable[PathLike] | Mapping[str, PathLike | Iterable[PathLike]]) -> Figure:
    """The learning curves of `train`, or of `fit` with `eval_every`: the return, and the gaps' accuracy by any truth.

    Args:
        runs: A run, or several. A dict gives them labels, and the runs of one label, such as seeds, share a colour.
    """
    groups = runs.items() if isinstance(runs, Mapping) else [(None, runs)]
    found = [(label, _run(each)) for label, group in groups for each in _listed(group)]
    names = _names([str(run) for _, run in found])
    curves = []
    for name, (label, run) in zip(names, found, strict=True):
        rows = metric_rows(run)
        if not any("attempt" in row or "episodes" in row for row in rows):
            raise DataError(f"{run} has no learning curve. Fit it with --eval-every, or see `plot_losses`.")
        curves.append((name if label is None else str(label), rows))
    return learning_curves(curves, curves[0][0] if len(curves) == 1 else "")


def plot_losses(run: PathLike) -> Figure:
    """How a fit's errors on its training and held-out rows, or an agent's losses, went.

    Args:
        run: A run of `fit` or `train`.
    """
    run = _run(run)
    if not any(name.endswith("loss") for row in metric_rows(run) for name in row):
        raise DataError(f"{run} has no losses, as its learner takes no steps.")
    return loss_curves(metric_rows(run), run.path.resolve().name)


def plot_dataset(dataset: Memory | Dataset | PathLike) -> Figure:
    """A dataset's returns, episode lengths and actions, and a few of its pictures if it has any.

    Args:
        dataset: A `Memory`, or a stored dataset, which is then loaded.
    """
    if isinstance(dataset, Memory):
        return overview(dataset, dataset.metadata.environment or "Memory")
    if not isinstance(dataset, Dataset | str | os.PathLike):
        raise UsageError(f"plot_dataset takes a Memory or a dataset's path, not {type(dataset).__name__}.")
    path = dataset.path if isinstance(dataset, Dataset) else dataset
    return overview(Memory.load(path), _names([os.fspath(path)])[0])


def plot_gaps(judged: Judged | Iterable[Judged], **options: Any) -> Figure:
    """The distribution of action gaps over states, beside that of the true gaps where those are known.

    Args:
        judged: What `evaluate` returned, or else a run or a `Policy` to evaluate, or several.
        options: Those of `evaluate`, such as `dataset` and `truth`, for a run or a policy.
    """
    lack = "There are no gaps to draw. They need values of discrete actions, and states: name some with --dataset."
    return _required(figures.distribution([_drawable(each, options) for each in _listed(judged)]), lack)


def plot_gap_accuracy(judged: Judged, **options: Any) -> Figure:
    """The learned gap against the true one at each state, with the states where the best two actions are swapped.

    Args:
        judged: What `evaluate` returned for one run or `Policy`, or else one to evaluate.
        options: Those of `evaluate`, such as `dataset` and `truth`, for a run or a policy.
    """
    lack = "There are no true gaps to set the learned ones against. Give some with --truth, and see `evaluate`'s notes."
    return _required(figures.accuracy(_drawable(_one(judged), options)), lack)


def plot_errors(judged: Judged, **options: Any) -> Figure:
    """The predicted values of held-out rows against their targets, and the residuals.

    Args:
        judged: What `evaluate` returned for one run or `Policy`, or else one to evaluate.
        options: Those of `evaluate`, such as `dataset`, for a run or a policy.
    """
    lack = "There are no errors to draw. They need values of discrete actions, and rows: name some with --dataset."
    return _required(figures.errors(_drawable(_one(judged), options)), lack)


def plot_calibration(judged: Judged | Answer, **options: Any) -> Figure:
    """The gaps that the logs' outcomes bear out against those predicted, for each fifth of the states.

    Args:
        judged: What `gaps` returned, or `evaluate` with `validate=True`, or else a run or a `Policy` to evaluate.
        options: Those of `evaluate`, such as `dataset`, for a run or a policy.
    """
    if isinstance(judged, Answer):
        fifths = (judged["checks"] or {}).get("calibration_fifths")
        return _required(fifths and by_fifths(fifths, "", judged.level), "These gaps were not checked by outcomes.")
    found = _evaluated(_one(judged), options, validate=True)
    fifths, lack = found["calibration_fifths"], "These gaps were not checked by outcomes. See `evaluate`'s --validate."
    lack = next((note for note in found["notes"] if note.startswith(UNCHECKED)), lack)
    return _required(fifths and by_fifths(fifths, found._drawable.title), lack)


def plot_phase_plane(judged: PathLike | Policy, *, gaps: bool = False) -> Figure:
    """A policy's value and action over all states of the pendulum or the mountain car.

    Args:
        judged: A run or a `Policy` that was fitted for one of those.
        gaps: Whether to map the true gap, the learned gap and the regret instead.
    """
    subject, oracle = Subject.of(judged if isinstance(judged, Policy) else _run(judged)), None
    with suppress(NoTruth):
        oracle = find_oracle(subject, subject.task) if gaps else None
    drawn = dict(figures.maps(subject, subject.task, oracle))
    lack = "Only the pendulum and the mountain car are mapped" + ", and only estimates of their true gaps" * gaps
    return _required(drawn.get("gap_maps" if gaps else "phase_plane"), f"{lack}, so there is no map of {subject}.")


def plot_effects(answer: Answer | PathLike) -> Figure:
    """Each action's average effect with its interval, as the report of `gaps` draws them.

    Args:
        answer: What `gaps` returned, or its run.
    """
    found = _answer(answer)
    drawn = drawn_effects(found.effects)
    lack = f"These logs support no effect. {' '.join(found.limits)}"
    return _required(forest(list(map(effect_name, drawn)), drawn, found.level) if drawn else None, lack)


def plot_budget(answer: Answer | PathLike) -> Figure:
    """What a scarce action gains, against the share of the rows that get it.

    Args:
        answer: What `gaps` returned with a `budget`, or its run.
    """
    budget = _answer(answer).budget or {}
    lack = f"The gain is withheld, as {budget['withheld']}." if budget else "This answer has no --budget."
    return _required(budget.get("curve") and gain_by_share(budget["curve"], budget["share"]), lack)


def plot_study(study: PathLike | None = None, measures: Iterable[str] | None = None) -> Figure:
    """A study's measures against irresolution, with intervals over seeds, as `report` draws them.

    Args:
        study: A folder that `sweep` wrote, or its results file. By default it is the newest under `runs/`.
        measures: Columns of its results, such as "regret". By default they are those that the report opens with.
    """
    results = read_results(results_file(study))
    known = measures_in(summary := summarise(results))
    _required(known, "The cells have no return, gap or estimate to draw.")
    names = (
        headline_of(known) if measures is None else [one_of(*known).check("A measure", m) for m in _listed(measures)]
    )
    return against_irresolution(summary, {name: known[name] for name in names}, results.attrs["study"]["title"])


def _required(figure: Any, lack: str) -> Figure:
    if not figure:
        raise DataError(lack)
    return figure


def _listed(given: Any) -> list[Any]:
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
    if not found:
        raise UsageError("The list is empty, so there is nothing to draw.")
    return found


def _one(given: Any) -> Any:
    if len(found := _listed(given)) > 1:
        raise UsageError(f"This plot is of one run or policy, not {len(found)}. Draw each by itself.")
    return found[0]


def _run(given: Any) -> Run:
    if isinstance(given := _one(given), Evaluation | Answer) and given["run"]:
        return Run(given["run"])
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"This plot takes a run, such as `fit` returns, not {type(given).__name__}.")
    return Run(given)


def _names(paths: list[str]) -> list[str]:
    """The last part of each, unless that would give two the same name."""
    names = [os.path.basename(os.path.realpath(path)) for path in paths]  # noqa: PTH119
    return names if len(set(names)) == len(names) else paths


def _answer(given: Any) -> Answer:
    if isinstance(given, Answer):
        return given
    if "findings" not in (summary := _run(given).summary):
        raise DataError(f"{summary['run']} is not a run of `gaps`, so it has no effects.")
    return Answer.of(summary)


def _evaluated(given: Any, options: Mapping[str, Any], **needed: Any) -> Evaluation:
    if not isinstance(given, Evaluation):
        given = given if isinstance(given, Policy) else _run(given)
        return evaluate(given, **{"episodes": 1, "plots": False, **needed, **options})[0]
    if options:
        raise UsageError(
            f"This is evaluated already, so `{next(iter(options))}` comes too late. Pass it to `evaluate`."
        )
    return given


def _drawable(given: Any, options: Mapping[str, Any]) -> Drawable:
    return _evaluated(given, options)._drawable
