"""The main job from end to end."""

from pathlib import Path

from action_gap import common_options as common
from action_gap.advice.steps import gaps
from action_gap.backends import choose_backend
from action_gap.envs.generated_files import generate_dataset
from action_gap.evaluation.evaluating import evaluate
from action_gap.evaluation.result import Evaluation, Evaluations
from action_gap.files import RUN, Output, PathLike
from action_gap.jobs.fitting import fit
from action_gap.keywords import with_options
from action_gap.options import anything, option
from action_gap.runs.storage import on_device

# Fewer than usual, to be quick.
_MEMBERS = 4


@with_options()
def demo(
    out: PathLike = option("demo", anything("DIR"), "The folder for the datasets and the runs."),
    *,
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    seed: int = common.SEED,
    force: bool = common.FORCE,
) -> Evaluations:
    """Generate Pendulum logs, fit max-Q iteration and the planner to them, and write the report of `gaps`.

    Returns:
        What `evaluate` says of the two fits, each with the path of the `report`.
    """
    choose_backend(backend, device)
    folders = {algo: Path(out, "runs", algo) for algo in ("fqi", "planner")}
    advised = Path(out, "runs", "gaps")
    for folder in (*folders.values(), advised):
        Output(folder, RUN, force=force)  # refused before any work
    with on_device(device):  # an absent device is refused before anything is written
        training, _ = generate_dataset("pendulum", out=Path(out, "datasets"), seed=seed, force=force)
    runs = [
        fit(training, algo=algo, device=device, seed=seed, out=folder, force=force) for algo, folder in folders.items()
    ]
    results = evaluate(runs, device=device, seed=seed)
    advice = gaps(training, algo="planner", members=_MEMBERS, device=device, seed=seed, out=advised, force=force)
    return Evaluations(Evaluation(result, report=advice["report"]) for result in results)
