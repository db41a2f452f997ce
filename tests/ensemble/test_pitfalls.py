"""Logs on which a plainer method gives a confident wrong number."""

import numpy as np
import pytest
from builders import table_spec

import action_gap
from action_gap import DiscreteActions, Feature, Memory, Spec

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")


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


def test_a_category_is_unsupported_at_values_that_only_another_had():
    rng = np.random.default_rng(0)
    kind, actions = rng.integers(2, size=1000), rng.integers(2, size=1000)
    spec = Spec((Feature("kind", 2), Feature("x")), DiscreteActions((0, 1)))
    states, rewards = np.column_stack([kind, 10 * kind + rng.random(1000)]), actions + 0.3 * rng.normal(size=1000)
    logs = Memory.from_arrays(states, actions, rewards, terminated=np.ones(1000, bool), spec=spec)
    found = action_gap.learn(logs, algo="effects", members=4).gap_intervals([[0, 0.5], [0, 10.5], [1, 0.5]])
    assert list(found.verdict) == ["decided", "unsupported", "unsupported"]


@pytest.mark.parametrize("actions", [2, 3])
def test_logged_chances_show_that_a_hidden_cause_made_the_gap(actions):
    """The last action goes to those whose unlogged luck is good. No action matters."""
    rng = np.random.default_rng(0)
    is_lucky, states = rng.random(3000) < 0.5, rng.integers(3, size=3000)
    last = np.where(is_lucky, 0.8, 0.2)
    chances = np.column_stack([*[(1 - last) / (actions - 1)] * (actions - 1), last])
    taken = (rng.random((3000, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    given = {"terminated": np.ones(3000, bool), "spec": table_spec(3, actions)}
    rewards, verdicts = is_lucky + 0.5 * rng.normal(size=3000), []
    for extras in ({}, {"action_prob": chances[np.arange(3000), taken]}):
        logs = Memory.from_arrays(states, taken, rewards, extras=extras, **given)
        verdicts.append(set(action_gap.learn(logs, algo="tabular", members=8).gap_intervals([0, 1, 2]).verdict))
    assert verdicts == [{"decided"}, {"undecided"}]


def test_visits_of_the_same_people_decide_nothing_where_each_has_one_action():
    decided = np.zeros(2)
    for seed in range(6):
        rng, person = np.random.default_rng(seed), np.repeat(range(30), 40)
        rewards, given = rng.normal(size=30)[person] + 0.3 * rng.normal(size=1200), {"spec": table_spec(2, 2)}
        for place, cluster in enumerate((None, person)):
            logs = Memory.from_arrays(
                rng.integers(2, size=1200), person % 2, rewards, terminated=np.ones(1200), cluster=cluster, **given
            )
            decided[place] += (
                "decided" in action_gap.learn(logs, algo="tabular", members=8).gap_intervals([0, 1]).verdict
            )
    assert decided[0] >= 3 and decided[1] == 0
