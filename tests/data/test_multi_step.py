"""Targets over several rows."""

from dataclasses import replace

import numpy as np
import pytest

from action_gap import DiscreteActions, Feature, Memory, Spec, UsageError, fit, learn
from action_gap.data.transitions import over_steps
from action_gap.offline.masking import masked_rows, unpacked


def ragged_logs():
    """Episodes that terminate or are cut, with rows of several lengths, holes, masks, and an unknown next state."""
    rng, rows = np.random.default_rng(0), 300
    ending, states = rng.choice(3, rows, p=[0.84, 0.08, 0.08]), np.arange(rows, dtype=float)
    ending[-1], masks = 2, rng.random((2, rows, 4)) < 0.5
    masks[..., 0] = True
    reached = np.where((ending == 2) & (rng.random(rows) < 0.4), np.nan, states + 1)
    logs = Memory.from_arrays(
        states,
        np.zeros(rows, int),
        rng.normal(size=rows),
        next_observations=reached,
        terminated=ending == 1,
        truncated=ending == 2,
        allowed=masks[0],
        next_allowed=masks[1],
        spec=Spec((Feature("row"),), DiscreteActions((0, 1, 2, 3))),
    )
    logs = Memory(replace(logs._columns, duration=rng.integers(1, 4, rows)), logs.spec, logs.metadata)
    return logs.select(rng.random(rows) < 0.9)


@pytest.mark.parametrize("count", [1, 2, 5, 1000])
def test_sums_stop_at_endings_holes_and_rows_without_a_next_state(count):
    logs, expected = ragged_logs(), []
    places = {int(state): row for row, state in enumerate(logs.observations[:, 0]) if logs.usable[row]}
    for first in places:
        total, weight, state = 0.0, 1.0, first
        while True:
            row = places[state]
            total, weight, state = total + weight * logs.rewards[row], weight * 0.9 ** logs.durations[row], state + 1
            if logs.terminated[row] or logs.truncated[row] or state not in places or state - first == count:
                break
        masks = *logs.allowed[places[first]], *logs.next_allowed[row]
        expected.append((first, total, weight * (not logs.terminated[row]), state, *masks))
    data, masks = unpacked(masked_rows(logs, 0.9, count))
    found = np.column_stack([data.observation, data.reward, data.discount, data.next_observation, *masks])
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_pictures_are_joined_by_their_numbers():
    frames = np.arange(6, dtype=np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)
    logs = Memory.from_arrays(frames[:-1], [0, 1, 0, 1, 0], np.ones(5), next_observations=frames[1:], episode=[0] * 5)
    reached = over_steps(logs.conform(logs.spec.stacked(2)).transitions(0.9), 3)[0].next_observation
    assert not isinstance(reached, np.ndarray)
    assert np.asarray(reached)[..., 0, 0].tolist() == [[2, 3], [3, 4], [4, 5], [4, 5], [4, 5]]


def fork(continuous=False):
    """After the start, the logs take an action that pays 0 as often as one that pays 1. Gamma 0.5 makes that 0.25."""
    actions = np.tile([0, 0, 0, 1], 50)
    ends = np.tile([False, True], 100)
    return Memory.from_arrays(ends * 1.0, actions * 1.0 if continuous else actions, actions * 1.0, terminated=ends)


@pytest.mark.parametrize(
    ("algo", "max_memory"),
    [
        pytest.param("fqi", None, marks=pytest.mark.ci),
        *(pytest.param(algo, 1e-9, marks=pytest.mark.slow) for algo in ("fqi", "td3bc", "rebrac")),
    ],
)
def test_two_steps_value_the_logged_second_action(algo, max_memory, blank_plots):
    fork(algo != "fqi").save("logs.parquet")
    options = {"steps": 1000, "batch_size": 64, "hidden": (8,), "holdout": 0, "max_memory": max_memory}
    run = fit("logs.parquet", algo=algo, n_step=2, gamma=0.5, **options)
    policy = run.policy()
    value = policy.q_values([0.0])[0, 0] if algo == "fqi" else policy.action_values([0.0], [0.0])[0]
    assert value == pytest.approx(0.25, abs=0.05)
    assert algo != "fqi" or "n-step" in run.config["objective"]["caveat"]


@pytest.mark.parametrize("algo", ["pal", "pfqi"])
def test_learners_that_repeat_an_action_refuse_more_steps(algo):
    with pytest.raises(UsageError, match="must be 1, as"):
        learn(fork(), algo=algo, n_step=2)
