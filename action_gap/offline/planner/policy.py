"""The planner's policy: one held decision in the model, then the interpolated value."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from action_gap.nn.archives import load_model, save_model
from action_gap.nn.dynamics import DynamicsModel
from action_gap.nn.runtime.devices import device_of
from action_gap.offline.planner.mesh import interpolation
from action_gap.offline.planner.noise import OUTCOMES, Noise
from action_gap.offline.planner.reduction import Reduction
from action_gap.offline.planner.simulator import Simulator
from action_gap.policy import ValuePolicy
from action_gap.spec import Spec
from action_gap.tabular.solving import fixed_point, optimal_values

TOLERANCE = 1e-3  # of the values, as a share of the largest reward


class Plan(NamedTuple):
    """A planner's states are (features - mean) / spread, then reduced if it has a `Reduction`."""

    mean: np.ndarray
    spread: np.ndarray
    bounds: np.ndarray
    actions: np.ndarray  # those that the logs took
    model_steps: int  # environment steps in one step of the model
    gamma: float
    support: np.ndarray  # the mesh, under the name of its option and of its stored array
    values: np.ndarray
    # With noise, what each of `actions` is worth [A, S] once its hold's first step is over. Empty if that is all.
    rest_of_hold: np.ndarray = np.empty(0)


class PlannerPolicy(ValuePolicy):
    kind, neural = "planner", True

    def __init__(
        self,
        spec: Spec,
        irresolution: int,
        model: DynamicsModel,
        plan: Plan,
        noise: Noise | None = None,
        reduction: Reduction | None = None,
    ) -> None:
        self.spec, self.irresolution, self.model, self.plan = spec, irresolution, model, plan
        self.noise, self.reduction = noise, reduction
        self.simulator = Simulator(model, plan.bounds)
        self.device = device_of(model)
        self.tree = KDTree(plan.support)

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        # One file, so that a copy cannot lose a part and still load.
        parts = {"": self.plan, "noise_": self.noise, "reduction_": self.reduction}
        arrays = {
            prefix + name: each for prefix, part in parts.items() if part for name, each in part._asdict().items()
        }
        np.savez(folder / "values.npz", **arrays)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        with np.load(folder / "values.npz", allow_pickle=False) as arrays:

            def part(kind: Any, prefix: str) -> Any:
                stored = {name: arrays[prefix + name] for name in kind._fields if prefix + name in arrays}
                return kind(**stored) if stored else None

            parts = part(Plan, ""), part(Noise, "noise_"), part(Reduction, "reduction_")
        return cls(spec, irresolution, load_model(folder), *parts)

    def solve(self, allowed: np.ndarray | None = None) -> None:
        """Value iteration on the mesh, among the plan's actions that are `allowed` [A, S] in each state."""
        decide = self.one_step if self.noise else self._held
        decisions = [decide(self.plan.support, action) for action in self.plan.actions]
        rewards, start = np.stack([reward for reward, _ in decisions]), np.zeros(self.tree.n)
        if self.noise and self._repeats > 1:
            self._solve_step_by_step(decisions, np.True_ if allowed is None else allowed)
            return
        moves = sparse.vstack([moves for _, moves in decisions], format="csr")
        moves.eliminate_zeros()
        if allowed is not None:  # a forbidden action stands in for an allowed one, which changes no maximum
            stand_ins = np.where(allowed, np.arange(len(allowed))[:, None], allowed.argmax(axis=0))
            rows = stand_ins * self.tree.n + np.arange(self.tree.n)
            moves, rewards = moves[rows.ravel()], rewards.ravel()[rows]
        discount = float(self.plan.gamma) ** self.irresolution
        values = optimal_values(moves, rewards, discount, start, TOLERANCE, hurry=bool(self.noise))
        self.plan = self.plan._replace(values=values)

    def states(self, features: np.ndarray) -> np.ndarray:
        standardised = (features - self.plan.mean) / self.plan.spread
        return standardised @ self.reduction.kept if self.reduction else standardised

    def _values(self, features: np.ndarray) -> np.ndarray:
        values = self.action_values(self.states(features))
        if self.reduction:
            values += self.reduction.other_values((features - self.plan.mean) / self.plan.spread)[:, None]
        return values

    def action_values(self, states: np.ndarray) -> np.ndarray:
        """Q [B, A] at the planner's own states."""
        plan, values = self.plan, np.full((len(states), self.model.action_count), -np.inf)
        for index, action in enumerate(plan.actions):
            if plan.rest_of_hold.size:
                reward, moves = self.one_step(states, action)
                values[:, action] = reward + self.step_discount * (moves @ plan.rest_of_hold[index])
            else:
                reward, moves = (self.one_step if self.noise else self._held)(states, action)
                values[:, action] = reward + float(plan.gamma) ** self.irresolution * (moves @ plan.values)
        return values

    def one_step(self, states: np.ndarray, action: int) -> tuple[np.ndarray, sparse.csr_array]:
        """The reward for one step of the model, and the weights of where it leads, less the chance of an ending."""
        if self.noise is None:
            return self._held(states, action, 1)
        mean, reward, survival = self.simulator.expect(states, action)
        regions = self.noise.near(states, action)
        reached = np.clip(mean[:, None] + self.noise.shifts[regions], *self.plan.bounds)
        each = interpolation(self.tree, reached.reshape(-1, states.shape[1]))
        each.data *= np.repeat(self.noise.chances[regions] * survival[:, None], np.diff(each.indptr))
        moves = sparse.csr_array((each.data, each.indices, each.indptr[::OUTCOMES]), (len(states), self.tree.n))
        moves.sum_duplicates()
        return reward, moves

    @property
    def step_discount(self) -> float:
        return float(self.plan.gamma) ** int(self.plan.model_steps)

    @property
    def _repeats(self) -> int:
        return self.irresolution // int(self.plan.model_steps)

    def _held(self, states: np.ndarray, action: int, repeats: int | None = None) -> tuple[np.ndarray, sparse.csr_array]:
        """With no noise, the reward for holding an action, and the weights of where it leads: none if that ends it."""
        reached, reward, remaining = self.simulator.hold(states, action, repeats or self._repeats, self.step_discount)
        moves = interpolation(self.tree, reached)
        moves.data *= np.repeat(remaining > 0, np.diff(moves.indptr))
        return reward, moves

    def _solve_step_by_step(self, steps: list[tuple[np.ndarray, sparse.csr_array]], allowed: Any) -> None:
        """A noisy hold has too many paths to list, so each of its steps is a backup of its own."""

        def held(values: np.ndarray, repeats: int) -> np.ndarray:
            by_action = np.tile(values, (len(steps), 1))
            for own, (reward, moves) in zip(by_action, steps, strict=True):
                for _ in range(repeats):
                    own[:] = reward + self.step_discount * (moves @ own)
            return by_action

        values = fixed_point(
            lambda values: np.where(allowed, held(values, self._repeats), -np.inf).max(axis=0),
            np.zeros(self.tree.n),
            TOLERANCE * (1 - self.step_discount**self._repeats),
        )
        self.plan = self.plan._replace(values=values, rest_of_hold=held(values, self._repeats - 1))
