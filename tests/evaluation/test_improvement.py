import itertools
from dataclasses import replace

import numpy as np
import pytest
from builders import noisy_walks, one_step_logs, small_values, table_spec

import action_gap
from action_gap import Memory, Policy
from action_gap.data.decisions import decisions_of
from action_gap.data.stages import last_decision, with_stage
from action_gap.evaluation.ope import estimate_policy
from action_gap.evaluation.policy_improvement import estimate_improvement
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap

GAMMA = 0.7


class Rule(Policy):
    def __init__(self, logs, rule):
        self.spec, self.irresolution, self._rule = logs.spec, 1, rule

    def decide(self, features):
        return self._rule(features)


class Last(Policy):
    """It takes the last action that is allowed."""

    def __init__(self, spec):
        self.spec, self.irresolution = spec, 1

    def choose(self, features, allowed=None):
        allowed = np.ones((len(features), self.spec.actions.count), bool) if allowed is None else allowed
        return allowed.shape[1] - 1 - allowed[:, ::-1].argmax(axis=1)

    decide = choose


def overlap_of(logs, gamma=GAMMA):
    return Overlap(Nuisances.of(decisions_of(logs, gamma), 0)) if logs.spec.discrete else None


def estimated(logs, rule, gamma=GAMMA):
    return improvement(logs, gamma, Rule(logs, rule))


def improvement(logs, gamma, policy=None):
    rows = with_stage(logs)
    return estimate_improvement(policy or Last(logs.spec), rows, gamma, overlap_of(rows, gamma))


def holds(result, truth, half):
    low, high = result["improvement_interval"]
    return truth - 2 * half < low < truth < high < truth + 2 * half


def value_of(chances):
    return (chances * small_values(GAMMA, chances)).sum(axis=1).mean()


def coverage(results, truth):
    return np.mean([low <= truth <= high for low, high in (each["improvement_interval"] for each in results)])


@pytest.mark.ci
def test_intervals_hold_the_solved_improvement_over_fresh_logs():
    actions = np.array([1, 0, 1, 1])
    truth = value_of(np.eye(2)[actions]) - value_of(np.tile([0.7, 0.3], (4, 1)))
    results = [
        estimated(noisy_walks(80, seed, chance=0.3), lambda x: actions[x[:, 0].astype(int)]) for seed in range(30)
    ]
    assert coverage(results, truth) >= 0.9
    assert np.mean([each["improvement"] for each in results]) == pytest.approx(truth, abs=0.08)
    assert results[0]["improvement_horizon"] == pytest.approx(1 / 0.3)


@pytest.mark.ci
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


@pytest.mark.ci
def test_what_the_weights_cannot_support_is_withheld_with_its_reason():
    def chances(states):
        return 0.5 * (states[:, 0] < 0)

    logs = one_step_logs(2000, chances=chances)
    taken = np.where(logs.actions, chances(logs.observations), 1 - chances(logs.observations))
    result = estimate_policy(Rule(logs, lambda x: np.ones(len(x), int)), logs, GAMMA, steps=20)
    assert [result[key] for key in ("improvement", "wpdis_value", "dr_value")] == [None] * 3
    assert sum("mean importance weight" in note or "almost never take" in note for note in result["notes"]) == 2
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


@pytest.mark.ci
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
    chances = overlap_of(logs).nuisances.behaviour.chances
    assert np.abs(chances - logs.allowed / logs.allowed.sum(1, keepdims=True)).max() < 0.08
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


@pytest.mark.ci
def bowl(features, episodes=150, length=30):
    """x' = 0.8 x + noise, pushed by 0.3 either way, at a cost of a square that mixes all the features."""
    rng, states = np.random.default_rng(0), np.zeros((episodes, length + 1, features))
    actions, along = rng.integers(2, size=(episodes, length)), np.ones(features) / features**0.5
    for step in range(length):
        pushed = np.outer(0.6 * actions[:, step] - 0.3, along)
        states[:, step + 1] = 0.8 * states[:, step] + pushed + 0.3 * rng.normal(size=pushed.shape)
    left, reached = (each.reshape(-1, features) for each in (states[:, :-1], states[:, 1:]))
    ids = np.repeat(range(episodes), length)
    return Memory.from_arrays(left, actions.ravel(), -((left @ along) ** 2), next_observations=reached, episode=ids)


@pytest.mark.ci
def test_values_that_mix_many_features_are_solved_or_withheld():
    """Along that direction, pushing back towards 0 is played, and the practice has a closed form."""
    rng, place, truth = np.random.default_rng(1), np.zeros(20_000), 0.0
    for step in range(60):
        truth += 0.9**step * (0.18 * (1 - 0.64**step) / 0.36 - np.mean(place**2))
        place = 0.8 * place + np.where(place < 0, 0.3, -0.3) + 0.3 * rng.normal(size=len(place))
    assert holds(estimated(bowl(14), lambda x: (x.sum(axis=1) < 0) * 1, 0.9), truth, 0.4)
    assert (
        "what the logs themselves earned"
        in estimated(bowl(30), lambda x: (x.sum(axis=1) < 0) * 1, 0.9)["improvement_withheld"]
    )


@pytest.mark.ci
def test_the_table_names_each_figure_of_the_logs_and_gives_the_cautious_policys(cli):
    action_gap.fit(noisy_walks(400), algo="tabular", members=4, gamma=GAMMA)
    printed = cli("eval", "--ope", "--ope-steps", 20, "--no-plots").out
    for name in ("the logged episodes", "logged behaviour, continued", "logged episodes, as cut"):
        assert printed.count(f"{name}  ") == 1
    for phrase in ("only where decided", "counts as about 3.333 steps", "chances were estimated"):
        assert phrase in " ".join(printed.split())
