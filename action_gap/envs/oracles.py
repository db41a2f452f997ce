"""Optimal values of the environments whose equations are known. Learners never see them."""

import io
import json
import pickle
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from action_gap.envs import pendulum
from action_gap.envs.grid import Axis, GridPolicy, GridProblem
from action_gap.envs.stored_oracle import SOLUTION_FILE
from action_gap.envs.tasks import MOUNTAIN_CAR, Task
from action_gap.envs.tasks.known import NEEDS_DISCOUNT
from action_gap.envs.wrappers import is_bare
from action_gap.errors import DataError
from action_gap.metrics import compare_gaps
from action_gap.policy import Policy
from action_gap.spec import Spec
from action_gap.tabular.mdp import MDP
from action_gap.tabular.solving import solve
from action_gap.tabular.table import TablePolicy

DEFAULT_GRID = 512
# The finer grid has 4 * grid**2 nodes, and each node and action takes about 150 bytes while it is built.
MAX_GRID_PAIRS = 20_000_000
_COPIES = 12


def oracle_task(task: Task) -> Task | None:
    """The task by an id that has an oracle. None if there is none, or if a wrapper or a function has changed it."""
    if not is_bare(task.sample):
        return None
    if task.function is None:
        return task if _has_oracle(task) else None
    made = task.sample.unwrapped.spec
    if not (made and (registered := gym.registry.get(made.id))):
        return None
    kwargs = {name: value for name, value in made.kwargs.items() if not _is_default(registered.kwargs, name, value)}
    if task.declares_limit and task.time_limit != registered.max_episode_steps:
        kwargs["max_episode_steps"] = task.time_limit
    if not oracle_task(twin := Task(made.id, kwargs)):
        return None
    # Several, since a function may draw the environment's constants at random.
    return twin if {_contents(task) for _ in range(_COPIES)} == {_contents(twin)} else None


def _is_default(defaults: dict[str, Any], name: str, value: Any) -> bool:
    return name in defaults and np.array_equal(defaults[name], value)


def _contents(task: Task) -> bytes | None:
    """All that a new instance is made of. None if it cannot be written out, as a method that was replaced cannot."""
    with closing(task.make()) as env, suppress(pickle.PicklingError, AttributeError, TypeError, ValueError):
        env.reset(seed=0)
        pickler = pickle.Pickler(written := io.BytesIO())
        pickler.fast = True  # so that equal parts are written alike, whether or not they are one object
        pickler.dump([type(env.unwrapped), is_bare(env), sorted((vars(env.unwrapped) | {"spec": None}).items())])
        return written.getvalue()
    return None


def _has_oracle(task: Task) -> bool:
    core = task.sample.unwrapped
    if task.known or task.id in (pendulum.ID, MOUNTAIN_CAR):
        return True
    is_toy_text = type(core).__module__.startswith("gymnasium.envs.toy_text")
    # A fickle passenger changes Taxi's destination behind the table's back, and a random lake differs each time.
    is_random_lake = task.kwargs.get("map_name", "") is None and task.kwargs.get("desc") is None
    return is_toy_text and hasattr(core, "P") and not getattr(core, "fickle_passenger", False) and not is_random_lake


def require_oracle(task: Task) -> Task:
    if not (found := oracle_task(task)):
        raise DataError(
            f"There is no oracle for {task.id} as configured. There is one for Pendulum, MountainCar, "
            "FrozenLake, CliffWalking, Taxi, converse, gusty-pendulum, inventory, lqr and icu-sepsis, as their ids "
            "make them, with no wrapper. For any other, use `actiongap eval --truth rollouts`."
        )
    return found


@dataclass(frozen=True)
class OracleProblem:
    """Everything that the optimal Q depends on. `spec` has the task's features and the actions on offer."""

    task: Task
    spec: Spec
    gamma: float
    irresolution: int
    grid: int = DEFAULT_GRID

    def refusal(self) -> str | None:
        """Why the environment's oracle cannot give values for these actions, this gamma or this irresolution."""
        if not (known := self.task.known):
            if not self.spec.discrete:
                return f"The oracle of {self.task.id} needs discrete actions. Fit with --bins N to use it."
            return NEEDS_DISCOUNT if self.gamma == 1 else None
        if self.spec.discrete != self.task.spec.discrete:
            return f"The oracle of {self.task.id} is for continuous actions, and these are cut into levels."
        return known.why_no_oracle(self.gamma, self.irresolution)

    def too_large(self) -> str | None:
        if not self.spec.discrete:
            return None
        actions, known = self.spec.discrete_actions("An oracle").count, self.task.known
        if (known.on_grid if known else self._grid_problem()) and 4 * self.grid**2 * actions > MAX_GRID_PAIRS:
            most = MAX_GRID_PAIRS // (4 * self.grid**2)
            return f"An oracle on a grid of {self.grid} takes at most {most} actions, and there are {actions}."
        return None

    def solve(self) -> dict[str, np.ndarray]:
        """The arrays that `policy` takes."""
        if reason := self.refusal():
            raise DataError(reason)
        if reason := self.too_large():
            raise DataError(f"{reason} Lower --grid.")
        if known := self.task.known:
            return known.solve(self.spec, self.gamma, self.irresolution, self.grid)
        if not (problem := self._grid_problem()):
            return {"values": solve(self._mdp().repeated(self.irresolution))}
        values = problem.solve(self.grid, problem.solve(max(self.grid // 4, 2)))
        return {"values": values, "finer": problem.solve(2 * self.grid, values)}

    def policy(self, arrays: dict[str, np.ndarray]) -> Any:
        if known := self.task.known:
            return known.oracle(self.spec, self.gamma, self.irresolution, arrays)
        if problem := self._grid_problem():
            return GridPolicy(problem, arrays["values"], arrays["finer"])
        return TablePolicy(self.spec, np.arange(len(arrays["values"]))[:, None], arrays["values"], self.irresolution)

    def _mdp(self) -> MDP:
        table = self.task.sample.unwrapped.P  # type: ignore[attr-defined]
        actions = self.spec.discrete_actions("An oracle").values
        pair, probability, next_state, reward, terminated = np.array(
            [
                (state * len(actions) + index, *outcome)
                for state in range(len(table))
                for index, action in enumerate(actions)
                for outcome in table[state][action]
            ],
            np.float64,
        ).T
        pair, shape = pair.astype(int), (len(table) * len(actions), len(table))
        transitions = sparse.csr_array((probability * (1 - terminated), (pair, next_state.astype(int))), shape=shape)
        return MDP(transitions, np.bincount(pair, probability * reward).reshape(len(table), -1), self.gamma)

    def _grid_problem(self) -> GridProblem | None:
        core: Any = self.task.sample.unwrapped
        actions = np.ravel(self.spec.discrete_actions("An oracle").values)
        if self.task.id == pendulum.ID:
            physics = pendulum.Physics.of(core)
            return GridProblem(
                self.spec,
                (Axis(-np.pi, np.pi, periodic=True), Axis(-physics.max_speed, physics.max_speed)),
                lambda states, action: (*physics.step(states, actions[action]), np.zeros(len(states), bool)),
                pendulum.phase,
                self.gamma,
                self.irresolution,
            )
        if self.task.id == MOUNTAIN_CAR:
            return GridProblem(
                self.spec,
                (Axis(core.min_position, core.max_position), Axis(-core.max_speed, core.max_speed)),
                lambda states, action: _mountain_car_step(core, states, actions[action]),
                lambda features: features.astype(np.float64),
                self.gamma,
                self.irresolution,
            )
        return None


def read_oracle(folder: Path, spec: Spec, irresolution: int) -> Any:
    """The `StoredOracle` in a run folder."""
    config = json.loads((folder / "config.json").read_bytes())
    if (task := Task.recorded(config["environment"], config.get("env_kwargs", {}))) is None:
        raise DataError("its environment is not registered")
    problem = OracleProblem(task, spec, config["gamma"], irresolution)
    if reason := problem.refusal():
        raise DataError(reason)
    with np.load(folder / SOLUTION_FILE, allow_pickle=False) as arrays:
        return problem.policy(dict(arrays))


def grid_error(oracle: Policy, features: np.ndarray | None = None) -> dict[str, Any] | None:
    """A grid oracle judged by the finer grid, at `features` or over the whole state space. None if exact."""
    if not isinstance(oracle, GridPolicy):
        return None
    problem = oracle.problem
    if features is None:
        low, high = np.transpose([(axis.low, axis.high) for axis in problem.axes])
        states = np.random.default_rng(0).uniform(low, high, (20_000, 2))
    else:
        states = problem.state_of(features)
    values, finer = problem.q_values(states, oracle.values), problem.q_values(states, oracle.finer)
    return {
        "grid": list(oracle.values.shape),
        "finer_grid": list(oracle.finer.shape),
        "value_error": float(np.abs(values.max(axis=1) - finer.max(axis=1)).mean()),
        **compare_gaps(values, finer),
    }


def _mountain_car_step(core: Any, states: np.ndarray, action: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    position, speed = states.T
    speed = speed + (action - 1) * core.force - core.gravity * np.cos(3 * position)
    speed = np.clip(speed, -core.max_speed, core.max_speed)
    position = np.clip(position + speed, core.min_position, core.max_position)
    speed = np.where((position == core.min_position) & (speed < 0), 0.0, speed)
    arrived = (position >= core.goal_position) & (speed >= core.goal_velocity)
    return np.stack([position, speed], axis=1), np.full(len(states), -1.0), arrived
