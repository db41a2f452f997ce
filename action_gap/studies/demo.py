"""The two main jobs from end to end: an experiment on action gaps, and a report on a table of decisions."""

from pathlib import Path

import numpy as np
import pandas as pd

from action_gap import common_options as common
from action_gap.advice.steps import gaps
from action_gap.backends import choose_backend
from action_gap.data.formats import import_dataset
from action_gap.envs.generated_files import generate_dataset
from action_gap.evaluation.evaluating import evaluate
from action_gap.evaluation.result import Evaluation, Evaluations
from action_gap.files import RUN, Output, PathLike
from action_gap.jobs.fitting import fit
from action_gap.keywords import with_options
from action_gap.options import anything, option
from action_gap.progress import progress_bar
from action_gap.runs.storage import on_device

# Fewer than usual, to be quick.
_HELD_OUT_EPISODES, _PLAYED_EPISODES = 30, 100
_CUSTOMERS, _NEW_MONTHS, _GAIN, _LOSS = 3000, 12, 15, 5
TRUTH = f"a discount gains {_GAIN} in a customer's first {_NEW_MONTHS} months, and loses {_LOSS} after that"


@with_options()
def demo(
    out: PathLike = option("demo", anything("DIR"), "The folder for the datasets and the runs."),
    *,
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    seed: int = common.SEED,
    force: bool = common.FORCE,
) -> Evaluations:
    """Fit max-Q iteration and the planner to Pendulum logs, and write the report of `gaps` on a made-up table.

    Returns:
        What `evaluate` says of the two fits, each with the path of the `report`.
    """
    choose_backend(backend, device)
    folders = {algo: Path(out, "runs", algo) for algo in ("fqi", "planner")}
    advised = Path(out, "runs", "gaps")
    for folder in (*folders.values(), advised):
        Output(folder, RUN, force=force)  # refused before any work
    with on_device(device):  # an absent device is refused before anything is written
        training, _ = generate_dataset(
            "pendulum", out=Path(out, "datasets"), eval_episodes=_HELD_OUT_EPISODES, seed=seed, force=force
        )
    runs = []
    with progress_bar("Running the demo", len(folders) + 1) as advance:  # the rest takes as long as a fit
        for algo, folder in folders.items():
            runs.append(fit(training, algo=algo, device=device, seed=seed, out=folder, force=force))
            advance(1)
        results = evaluate(runs, episodes=_PLAYED_EPISODES, device=device, seed=seed)
        logs = import_dataset(_offers(seed), obs="months,complaints", action="offer", reward="profit", horizon=1)
        advice = gaps(logs, versus="nothing", seed=seed, out=advised, force=force)
    return Evaluations(Evaluation(result, report=advice["report"]) for result in results)


def _offers(seed: int) -> pd.DataFrame:
    """Those who complain bring less profit and get more discounts, so plain means would blame the discount."""
    random = np.random.default_rng(seed)
    months, complaints = random.integers(1, 37, _CUSTOMERS), random.integers(0, 5, _CUSTOMERS)
    offered = random.random(_CUSTOMERS) < 0.2 + 0.15 * complaints
    profit = 100 - 10 * complaints + offered * np.where(months <= _NEW_MONTHS, _GAIN, -_LOSS)
    columns = {"months": months, "complaints": complaints, "offer": np.where(offered, "discount", "nothing")}
    return pd.DataFrame(columns | {"profit": random.normal(profit, 10).round(2)})
