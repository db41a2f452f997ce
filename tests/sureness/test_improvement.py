import itertools
from dataclasses import replace

import numpy as np
import pytest
from builders import noisy_walks, one_step_logs, small_values

import action_gap
from action_gap import Memory, Policy
from action_gap.evaluation.horizon import last_decision
from action_gap.evaluation.improvement import estimate_improvement
from action_gap.evaluation.logged_chances import LoggedChances
from action_gap.evaluation.ope import estimate_policy

GAMMA = 0.7


class Rule(Policy):
    def __init__(self, logs, rule):
        self.spec, self.irresolution, self._rule = logs.spec, 1, rule

    def decide(self, features):
        return self._rule(features)


def estimated(logs, rule, gamma=GAMMA):
    return estimate_improvement(Rule(logs, rule), LoggedChances(logs), gamma)


def value_of(chances):
    return (chances * small_values(GAMMA, chances)).sum(axis=1).mean()


def coverage(results, truth):
    return np.mean([low <= truth <= high for low, high in (each["improvement_interval"] for each in results)])


def test_intervals_hold_the_solved_improvement_over_fresh_logs():
    actions = np.array([1, 0, 1, 1])
    truth = value_of(np.eye(2)[actions]) - value_of(np.tile([0.7, 0.3], (4, 1)))
    results = [
        estimated(noisy_walks(80, seed, chance=0.3), lambda x: actions[x[:, 0].astype(int)]) for seed in range(30)
    ]
    assert coverage(results, truth) >= 0.9
    assert np.mean([each["improvement"] for each in results]) == pytest.approx(truth, abs=0.08)
    assert results[0]["improvement_horizon"] == pytest.approx(1 / 0.3)


def test_a_behaviour_that_is_not_logged_is_estimated():
    def chances(states):
        return 0.5 + 0.35 * np.tanh(states[:, 1])

    results = [estimated(one_step_logs(800, seed, chances), lambda x: (x[:, 0] > 0) * 1) for seed in range(20)]
    assert coverage(results, 1.0) >= 0.9
    assert np.mean([each["improvement"] for each in results]) == pytest.approx(1, abs=0.04)


def test_a_constant_in_the_rewards_changes_nothing():
    logs = noisy_walks(40)
    raised = Memory(replace(logs._columns, reward=logs.rewards + 1e7), logs.spec)
    plain, other = (estimated(each, lambda x: (x[:, 0] != 1) * 1)["improvement_interval"] for each in (logs, raised))
    assert other == pytest.approx(plain, abs=1e-4)


def test_continuous_actions_against_a_closed_form():
    """x' = x / 2 + a + noise at a cost of x**2. The logs draw a from a unit normal, and the policy takes -x / 2."""
    rng = np.random.default_rng(0)
    actions, states = rng.normal(size=(400, 15)), np.zeros((400, 16))
    for step in range(15):
        states[:, step + 1] = states[:, step] / 2 + actions[:, step] + 0.5 * rng.normal(size=400)
    left, reached, ids = states[:, :-1].ravel(), states[:, 1:].ravel(), np.repeat(range(400), 15)
    logs = Memory.from_arrays(left, actions.ravel(), -(left**2), next_observations=reached, episode=ids)
    truth = GAMMA / (1 - GAMMA) * (1.25 / (1 - GAMMA / 4) - 0.25)
    low, high = estimated(logs, lambda x: -x / 2)["improvement_interval"]
    assert truth - 0.4 < low < truth < high < truth + 0.4
    assert estimated(logs, lambda x: 0 * x + 30)["improvement"] is None


def test_what_the_weights_cannot_support_is_withheld_with_its_reason():
    def chances(states):
        return 0.5 * (states[:, 0] < 0)

    logs = one_step_logs(2000, chances=chances)
    taken = np.where(logs.actions, chances(logs.observations), 1 - chances(logs.observations))
    result = estimate_policy(Rule(logs, lambda x: np.ones(len(x), int)), logs, GAMMA, steps=20)
    assert [result[key] for key in ("improvement", "wpdis_value", "dr_value")] == [None] * 3
    assert result["mean_weight"] == pytest.approx(0.5, abs=0.06)
    assert sum("mean importance weight is 0.5" in note or "is 0.4" in note for note in result["notes"]) == 2
    assert result["overlap"]["one_action"] == pytest.approx(np.mean(taken == 1), abs=0.1)
    assert "needs 20 episodes" in estimated(noisy_walks(10), lambda x: (x[:, 0] > 0) * 1)["improvement_withheld"]


def leaving_customers(seed, ends, episodes=200):
    """20 steps that pay 0 or 1. Action 1 raises the chance of that, and makes it less likely that the episode ends."""
    rng = np.random.default_rng(seed)
    actions, states = rng.integers(2, size=(episodes, 20)), rng.normal(size=(episodes, 21, 2))
    for step in range(20):
        states[:, step + 1] = 0.9 * states[:, step] + 0.3 * states[:, step + 1]
        states[:, step + 1, 0] += 0.4 * actions[:, step] - 0.2
    paid = rng.random(actions.shape) < 1 / (1 + np.exp(-states[:, :-1, 0]))
    leaves = (rng.random(actions.shape) < 0.1 - 0.08 * actions) | (ends & (np.arange(20) == 19))
    kept = leaves.cumsum(axis=1) == leaves
    return Memory.from_arrays(
        *(states[:, :-1][kept], actions[kept], paid[kept] * 1.0),
        next_observations=states[:, 1:][kept],
        terminated=leaves[kept],
        episode=kept.nonzero()[0],
        extras={"action_prob": np.full(kept.sum(), 0.5)},
    )


@pytest.mark.parametrize(("ends", "gamma", "ceiling"), [(True, 1, 20), (True, 0.99, 18.21), (False, 0.95, 20)])
def test_no_improvement_or_end_of_its_interval_exceeds_what_the_rewards_allow(ends, gamma, ceiling):
    given = 0
    for seed in range(6):
        logs = leaving_customers(seed, ends)
        result = estimated(logs, lambda x: np.ones(len(x), int), gamma)
        assert result["improvement_horizon"] == pytest.approx(ceiling, abs=0.01)
        if result["improvement"] is not None:
            earned, (low, high) = logs.returns(gamma)[logs.steps == 0].mean(), result["improvement_interval"]
            assert -earned - 1.5 < low <= result["improvement"] <= high < ceiling - earned + 1
            given += 1
    assert given >= 3


def test_an_impossible_estimate_is_withheld_and_one_at_the_ceiling_is_not():
    """The reward rises with the action, and is at most 1. A line through the logs would go on rising."""
    rng = np.random.default_rng(0)
    actions, ends = rng.random(500), np.ones(500, bool)
    logs = Memory.from_arrays(rng.normal(size=500), actions, actions, terminated=ends)
    assert "that the rewards and the horizon allow" in estimated(logs, lambda x: 0 * x + 1.1)["improvement_withheld"]
    best = estimated(logs, lambda x: 0 * x + 1)
    assert best["improvement"] == pytest.approx(1 - actions.mean(), abs=0.01)
    assert (best["improvement_horizon"], best["improvement_measure"]) == (1, "the reward of one decision")


def test_the_longest_of_episodes_that_end_by_chance_is_no_limit():
    for seed, chance in itertools.product(range(20), (0.05, 0.5, 0.9)):
        ends = np.append(np.random.default_rng(seed).random(300) < chance, True)
        assert last_decision(Memory.from_arrays(0.0 * ends, 1 * ends, 1.0 * ends, terminated=ends)) == np.inf


def test_the_table_names_each_figure_of_the_logs_and_gives_the_cautious_policys(cli):
    action_gap.fit(noisy_walks(400), algo="tabular", members=4, gamma=GAMMA)
    printed = cli("eval", "--ope", "--ope-steps", 20, "--no-plots").out
    for name in ("logged episodes' return, undiscounted", "logged behaviour, continued", "logged episodes, as cut"):
        assert printed.count(f"{name}  ") == 1
    assert (
        "only where decided" in printed
        and "counts as about 3.333 steps" in printed
        and "chances were estimated" in printed
    )
