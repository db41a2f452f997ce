"""The neural learners against exact tables."""

import numpy as np
import pytest
from builders import small_logs, small_mdp, table_spec

from action_gap import Memory, tabular
from action_gap.offline import LEARNERS
from action_gap.tabular import solve

GAMMA = 0.7
MDP = small_mdp(GAMMA)
SMALL = {"hidden": (32,), "steps": 3000, "batch_size": 32, "polyak": 0.1}


def learn(algo, memory, **options):
    algorithm = LEARNERS[algo]
    config = algorithm.config(**{"gamma": GAMMA, "irresolution": 1} | options)

    def train(phase, loop, steps, watch=None, rows=None, check=None):
        loop.run(steps)

    train.value_offset, train.remember = 0.0, lambda compute: None
    return algorithm._function()(config, memory, train)


def with_a_bonus(values, next_values, batch):
    from action_gap.offline.operators import bellman

    return bellman(values, next_values, batch) + 0.3


@pytest.mark.parametrize(
    ("algo", "options", "expected"),
    [
        ("fqi", {"double": True}, solve(MDP)),
        ("fqi", {"operator": with_a_bonus}, solve(MDP) + 1),
        ("al", {"alpha": 0.5}, solve(MDP, tabular.advantage_learning, alpha=0.5)),
    ],
)
def test_each_operator_reaches_its_exact_limit(algo, options, expected):
    policy = learn(algo, small_logs(), **SMALL, **options).policy
    np.testing.assert_allclose(policy.q_values(range(4)), expected, atol=0.01)


@pytest.mark.slow
def test_pfqi_chooses_the_irresolution_with_the_best_start_value():
    fitted = learn("pfqi", small_logs(), **SMALL, irresolution="auto", candidates=(1, 2))
    assert fitted.policy.irresolution == 1
    for row in fitted.details["candidates"]:
        exact = solve(MDP.repeated(row["irresolution"])).max(axis=1).mean()
        assert row["start_value"] == pytest.approx(exact, abs=0.01)
        assert row["score"] == pytest.approx(exact, abs=0.03)


def test_truncation_durations_termination_and_an_unseen_action():
    # State 0 pays 1 for ever but is truncated every 5 rows. Action 1 there pays 2 and lasts 3. State 1 terminates.
    state = np.array([0] * 10 + [1])
    action = np.array([0] * 5 + [1] * 5 + [0])
    frame = Memory.from_arrays(
        state,
        action,
        np.where(state, -5, 1 + action),
        next_observations=state * 0,
        truncated=np.arange(11) % 5 == 4,
        terminated=state,
        spec=table_spec(2, 3),
    ).to_pandas()
    policy = learn("fqi", Memory.from_pandas(frame.assign(duration=1 + 2 * action)), **SMALL, gamma=0.9).policy
    values = policy.q_values([0, 1])
    assert values[0] == pytest.approx([10, 9.29, -np.inf], abs=0.02)
    assert values[1, 0] == pytest.approx(-5, abs=0.02)
