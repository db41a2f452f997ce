"""Logs on which a plainer method gives a confident wrong number."""

import numpy as np
import pytest
from builders import table_spec

import action_gap
from action_gap import DiscreteActions, Feature, Memory, Policy, Spec
from action_gap.data.overlap import EstimatedBehaviour
from action_gap.evaluation.improvement import estimate_improvement
from action_gap.evaluation.logged_chances import LoggedChances

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")


class Last(Policy):
    """It takes the last action that is allowed."""

    def __init__(self, spec):
        self.spec, self.irresolution = spec, 1

    def choose(self, features, allowed=None):
        allowed = np.ones((len(features), self.spec.actions.count), bool) if allowed is None else allowed
        return allowed.shape[1] - 1 - allowed[:, ::-1].argmax(axis=1)

    decide = choose


def improvement(logs, gamma):
    return estimate_improvement(Last(logs.spec), LoggedChances(logs), gamma)


def holds(result, truth, half):
    low, high = result["improvement_interval"]
    return truth - 2 * half < low < truth < high < truth + 2 * half


def test_the_luck_of_later_best_actions_decides_nothing():
    """At state 0, action 0 pays 0.15 and ends. Action 1 leads to one of 20 states where every action pays noise."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        first, later = rng.integers(2, size=3000), rng.integers(1, 21, size=3000)
        kept = np.column_stack([np.ones(3000, bool), first == 1])
        states, actions = np.column_stack([0 * later, later]), np.column_stack([first, rng.integers(8, size=3000)])
        rewards = np.column_stack([0.15 * (first == 0), rng.normal(size=3000)])
        logs = Memory.from_arrays(
            *(each[kept] for each in (states, actions, rewards)),
            terminated=np.column_stack([first == 0, kept[:, 0]])[kept],
            spec=table_spec(21, 8),
        )
        found = action_gap.learn(logs, algo="tabular", members=8, gamma=1).gap_intervals([0], np.arange(8) < 2)
        assert found.best == 0 or (found.low < 0 and found.verdict == "undecided")


def stocked_logs(rows=4000):
    """Two of three actions are often out of stock, whatever the state. The choice among the rest is even."""
    rng = np.random.default_rng(0)
    allowed = rng.random((rows, 3)) < [1, 0.5, 0.15]
    actions = np.where(allowed, rng.random((rows, 3)), -1).argmax(axis=1)
    rewards = actions + 0.3 * rng.normal(size=rows)
    given = {"terminated": np.ones(rows, bool), "allowed": allowed, "spec": table_spec(2, 3)}
    return Memory.from_arrays(rng.integers(2, size=rows), actions, rewards, **given)


def test_an_action_that_is_often_forbidden_is_not_thought_unpopular():
    logs = stocked_logs()
    assert np.abs(EstimatedBehaviour.of(logs).chances - logs.allowed / logs.allowed.sum(1, keepdims=True)).max() < 0.08
    assert holds(improvement(logs, 0.9), 0.425 * 0.5 + 0.15 * 1, 0.05)


def corridor(rights, length, seed=0, ends=False):
    """From state 0 of 4, action 1 steps right and action 0 goes back to the start. The last state pays 1."""
    rng = np.random.default_rng(seed)
    actions, states = (
        (rng.random((len(rights), length)) < rights[:, None]) * 1,
        np.zeros((len(rights), length + 1), int),
    )
    for step in range(length):
        states[:, step + 1] = np.minimum(states[:, step] + 1, 3) * actions[:, step]
    return Memory.from_arrays(
        *(states[:, :-1].ravel(), actions.ravel(), (states[:, :-1] == 3).ravel() * 1.0),
        next_observations=states[:, 1:].ravel(),
        terminated=np.tile(np.arange(length) == length - 1, len(rights)) & ends,
        episode=np.repeat(range(len(rights)), length),
        spec=table_spec(4, 2),
    )


def test_the_logs_of_two_operators_are_not_valued_as_their_average():
    truth = 0.8**3 / 0.2 * (1 - (0.9**3 + 0.2**3) / 2)
    assert holds(improvement(corridor(np.tile([0.9, 0.2], 200), 40), 0.8), truth, 0.15)


def test_episodes_that_end_on_a_schedule_are_not_valued_as_ending_by_chance():
    assert holds(improvement(corridor(np.full(2000, 0.5), 5, ends=True), 1), 2 * (1 - 0.5**3), 0.06)


def test_a_policy_that_never_ends_has_no_undiscounted_improvement():
    actions = np.append(np.random.default_rng(0).integers(2, size=300), 0)
    logs = Memory.from_arrays(0 * actions, actions, -1.0 * actions, terminated=actions == 0, spec=table_spec(1, 2))
    assert improvement(logs, 1)["improvement"] is None


def test_a_category_is_unsupported_at_values_that_only_another_had():
    rng = np.random.default_rng(0)
    kind, actions = rng.integers(2, size=1000), rng.integers(2, size=1000)
    spec = Spec((Feature("kind", 2), Feature("x")), DiscreteActions((0, 1)))
    states, rewards = np.column_stack([kind, 10 * kind + rng.random(1000)]), actions + 0.3 * rng.normal(size=1000)
    logs = Memory.from_arrays(states, actions, rewards, terminated=np.ones(1000, bool), spec=spec)
    found = action_gap.learn(logs, algo="effects", members=4).gap_intervals([[0, 0.5], [0, 10.5], [1, 0.5]])
    assert list(found.verdict) == ["decided", "unsupported", "unsupported"]
