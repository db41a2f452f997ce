"""What limits the planner on the default dataset: change its support, its model or its interpolation, one at a time."""

from contextlib import ExitStack
from unittest import mock

import numpy as np
from common import run_parts

import action_gap
from action_gap.envs import pendulum
from action_gap.envs.tasks import Task
from action_gap.metrics import compare_gaps
from action_gap.offline.planner import mesh
from action_gap.offline.planner.policy import PlannerPolicy


def with_true_model(planner):
    """A diagnosis that no learner may use: Pendulum's own equations stand in for the network."""
    physics, plan = pendulum.Physics.of(Task.named("pendulum").sample), planner.plan

    def step(states, action):
        reached, reward = physics.step(pendulum.phase(states * plan.spread + plan.mean), 4.0 * action - 2)
        return (pendulum.observe(reached) - plan.mean) / plan.spread, reward, np.ones(len(states), bool)

    return mock.patch.object(planner.simulator, "step", step)


def with_inverse_distances(planner):
    def weights(tree, queries):
        distances, neighbours = tree.query(queries, 8)
        inverse = 1 / (distances + 1e-9)
        return neighbours.astype(np.int32), inverse / inverse.sum(axis=1, keepdims=True)

    return mock.patch.object(mesh, "_weights", weights)


def ablation():
    training, held_out = action_gap.generate_dataset("pendulum")
    states = action_gap.Memory.load(held_out).observations
    truth, fitted = action_gap.oracle("pendulum").policy().q_values(states), action_gap.fit(training, algo="planner")
    default = fitted.policy()
    variants = {
        "the default": (150_000, []),
        "a quarter of the support": (37_500, []),
        "inverse-distance weights": (150_000, [with_inverse_distances]),
        "inverse distances and the true model": (150_000, [with_inverse_distances, with_true_model]),
        "the true model": (150_000, [with_true_model]),
    }
    for name, (size, changes) in variants.items():
        kept = default.plan.support
        kept = kept if size >= len(kept) else mesh.thin(kept, size, np.random.default_rng(0))
        planner = PlannerPolicy(default.spec, 1, default.model, default.plan._replace(support=kept))
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(change(planner))
            planner.solve()
            found = compare_gaps(planner.q_values(states), truth)
        print(name, *(f"{key} {found[key]:.3f}" for key in ("agreement", "regret", "gap_error")), sep=", ", flush=True)
    return ()


if __name__ == "__main__":
    run_parts(ablation)
