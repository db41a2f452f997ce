"""The main job from end to end."""

from pathlib import Path
from typing import Any

from action_gap.advice.advising import gaps
from action_gap.backends import choose_backend
from action_gap.envs.generated_files import generate_dataset
from action_gap.evaluation.evaluating import evaluate
from action_gap.files import RUN, Output, PathLike
from action_gap.jobs.fitting import fit
from action_gap.runs.storage import on_device

# Fewer than usual, to be quick.
_MEMBERS = 4


def demo(
    out: PathLike = "demo", *, device: str = "auto", backend: str | None = None, seed: int = 0, force: bool = False
) -> list[dict[str, Any]]:
    """Generate Pendulum logs, fit max-Q iteration and the planner to them, and write the report of `gaps`.

    Args:
        out: The folder for the datasets and the runs.
        device: "auto", or a name that `list_devices` gives.
        backend: "tensorflow" or "jax", which then holds for the whole process. By default it is TensorFlow.
        seed: The seed of the logs, the fits and the evaluation.
        force: Replace an earlier demo's datasets and runs.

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
    return [result | {"report": advice["report"]} for result in results]
