"""The true values that a run can be judged against: an oracle's, or a dataset's counterfactual returns."""

from dataclasses import dataclass, replace

import numpy as np

from action_gap.data.memory import Memory
from action_gap.envs.counterfactual import column_name
from action_gap.envs.matching import check_fit
from action_gap.envs.tasks import Task
from action_gap.errors import DataError
from action_gap.offline.objective import Objective
from action_gap.policy import ValuePolicy
from action_gap.runs.folder import Run, record_of, task_of
from action_gap.tabular.oracles import OracleProblem, has_oracle
from action_gap.training.oracle import solved


class NoTruth(DataError):
    """Says why a comparison cannot be made."""


@dataclass(frozen=True)
class Oracle:
    """An optimal policy, with the place of each of the run's features and actions among its own."""

    policy: ValuePolicy
    feature_order: np.ndarray
    action_columns: list[int]

    def features(self, run_features: np.ndarray) -> np.ndarray:
        return run_features[:, np.argsort(self.feature_order)]

    def true_values(self, run_features: np.ndarray) -> np.ndarray:
        values = self.policy.q_values(self.features(run_features))
        if not np.isfinite(values).all():
            raise NoTruth("The dataset has states that the environment lacks, so the oracle does not apply.")
        return values

    def in_own_columns(self, run_values: np.ndarray) -> np.ndarray:
        """The run's values [B, A] under the oracle's actions: -inf for those that the run does not have."""
        values = np.full((len(run_values), self.policy.spec.discrete_actions("An oracle").count), -np.inf)
        values[:, self.action_columns] = run_values
        return values


def find_oracle(run: Run, task: Task | None, named: Run | None) -> Oracle:
    """The oracle with the run's environment, gamma, irresolution and actions. A `named` one must match in all."""
    record = record_of(run)
    if not run.spec.discrete:
        raise NoTruth("Gaps need discrete actions, and this run's are continuous. Fit with --bins N to measure them.")
    task = task or (task_of(named) if named else None)
    if task is None:
        raise NoTruth("No environment is known, so there is no oracle.")
    if not has_oracle(task):
        raise NoTruth(f"There is no oracle for {task.id}.")
    if record.gamma == 1:
        raise NoTruth("An oracle needs a gamma below 1, and this run's is 1.")
    if record.dataset and record.dataset["window_gamma"] not in (None, record.gamma):
        raise NoTruth("The run was fitted to undiscounted windows, which no oracle with its gamma matches.")
    order, actions = check_fit(run.spec, task), run.spec.discrete_actions("An oracle")
    spec = task.spec if task.spec.discrete else replace(task.spec, actions=actions)
    if spec.discrete_actions("An oracle").count < 2:
        raise NoTruth("There is only one action, so there is no gap.")
    problem = OracleProblem(task, spec, record.gamma, run.irresolution)
    if named:
        _refuse_mismatch(named, run, problem)
    elif record.algo == "oracle":
        problem = replace(problem, grid=record.options["grid"])
    if not named and (reason := problem.too_large()):
        raise NoTruth(f"{reason} Solve a coarser one with `actiongap oracle --grid`, and pass it as --oracle.")
    policy = named.policy() if named else solved(problem)[0]
    offered = _levels(policy.spec.discrete_actions("An oracle").values)
    return Oracle(policy, order, [offered.index(level) for level in _levels(actions.values)])


def counterfactual_values(memory: Memory, objective: Objective, irresolution: int) -> tuple[np.ndarray, np.ndarray]:
    """States [B, D] and each action's return [B, A], where the columns measure exactly what a regression fitted."""
    extras, hold, horizon = memory.extras, memory.metadata.hold, objective.horizon or 0
    horizons = [name[8:-3] for name in extras if name.startswith("return_h") and name.endswith("_a0")]
    if not horizons:
        raise NoTruth("The dataset has no counterfactual columns. `gen-dataset --counterfactual` adds them.")
    count = memory.spec.discrete_actions("A comparison of gaps").count
    names = [column_name(int(min(horizon, 2**31)), action) for action in range(count)]
    undiscounted = objective.gamma == 1 or horizon * irresolution == 1
    if irresolution != hold or not undiscounted or not set(names) <= set(extras):
        raise NoTruth(
            f"The counterfactual columns match only a regression with --irresolution {hold} --gamma 1 and "
            f"--horizon {' or '.join(horizons)}."
        )
    values = np.stack([extras[name] for name in names], axis=1).astype(np.float64)
    rows = ~np.isnan(values).any(axis=1)
    if not rows.any():
        raise NoTruth("No row of the dataset has counterfactual returns.")
    return memory.observations[rows], values[rows]


def _refuse_mismatch(named: Run, run: Run, wanted: OracleProblem) -> None:
    record = record_of(named)
    if record.algo != "oracle":
        raise DataError(f"{named} is not an oracle. Make one with `actiongap oracle`.")
    theirs, mine = named.spec.discrete_actions("An oracle"), wanted.spec.discrete_actions("An oracle")
    pairs = {
        "environment": ((record.environment, record.env_kwargs), (wanted.task.id, wanted.task.kwargs)),
        "gamma": (record.gamma, wanted.gamma),
        "irresolution": (named.irresolution, wanted.irresolution),
        "actions": (sorted(_levels(theirs.values)), sorted(_levels(mine.values))),
    }
    if differences := [f"{name} {has} against {needs}" for name, (has, needs) in pairs.items() if has != needs]:
        raise DataError(
            f"The oracle {named} does not match {run}: {'; '.join(differences)}. Leave --oracle out, and the "
            "matching one is solved."
        )


def _levels(values: tuple) -> list[float]:
    return np.ravel(values).astype(np.float32).tolist()
