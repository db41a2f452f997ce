"""Finding the features that bear on the gap. Most tests hand the search a system's own equations as its model."""

import numpy as np
import pytest
from builders import risky_walk_values

from action_gap import Memory, fit, load_policy
from action_gap.offline.model.units import Rows
from action_gap.offline.planner.influence import Influence, Prediction
from action_gap.offline.planner.reduction import Reduction

NAMES = np.array(["position", "speed", "wind", "price", "readout", "hum"])


def kept_features(reward, survival=lambda state: np.ones(len(state["hum"]))):
    """The action and the wind push the speed, which moves the position. The readout follows that."""

    def predict(states, actions):
        state = dict(zip(NAMES, states.T, strict=True))
        change = -0.1 * states
        change[:, 0] += 0.3 * state["speed"]
        change[:, 1] += 0.3 * state["wind"] + actions - 0.5
        change[:, 4] += state["position"]
        return Prediction(change, np.full(states.shape, 0.04), reward(state, actions), survival(state))

    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(4000, 6)), rng.integers(2, size=4000)
    change, _, rewards, chances = predict(states, actions)
    reached, goes_on = states + change + 0.2 * rng.normal(size=states.shape), rng.random(4000) < chances
    rows = Rows(states, actions, rewards + 0.1 * rng.normal(size=4000), 0.9 * goes_on, reached)
    return set(NAMES[Influence(predict, rows, rng).features_that_matter(3, 6)[0]])


def test_what_drives_the_controlled_reward_is_kept_and_what_only_adds_to_it_or_follows_it_is_not():
    assert kept_features(lambda state, _: state["price"] - state["position"] ** 2) == {"position", "speed", "wind"}


@pytest.mark.parametrize(
    "reward",
    [
        lambda state, action: 0.3 * state["price"] * action - state["position"] ** 2,
        lambda state, _: state["price"] * state["position"],
    ],
)
def test_a_feature_that_changes_what_control_earns_is_kept(reward):
    assert kept_features(reward) == {"position", "speed", "wind", "price"}


def test_nothing_is_dropped_where_the_rows_do_not_show_how_control_pays():
    assert kept_features(lambda state, _: 0 * state["price"]) == set(NAMES)


def test_every_reward_matters_where_control_can_end_the_episode():
    kept = kept_features(lambda state, _: state["price"], lambda state: np.where(state["position"] > 1.5, 0.2, 0.99))
    assert kept == {"position", "speed", "wind", "price"}


def test_the_rest_is_worth_its_discounted_reward():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(20_000, 2))
    rows = Rows(
        states, None, 3 * states[:, 1], np.full(20_000, 0.9), 0.5 * states + 0.1 * rng.normal(size=states.shape)
    )
    reduction = Reduction.of(np.eye(2)[:, :1], np.eye(2)[:, 1:], rows._replace(action=np.zeros(20_000)), rng)
    probes = np.array([[5.0, -1], [0, 0], [-5, 1]])
    np.testing.assert_allclose(np.diff(reduction.other_values(probes)), 3 / (1 - 0.9 * 0.5), rtol=0.02)


@pytest.mark.usefixtures("blank_plots")
@pytest.mark.slow
def test_the_planner_finds_one_controlled_direction_among_mixed_sensors(cli):
    rng, rows = np.random.default_rng(0), 12_000
    rotation = np.linalg.qr(rng.normal(size=(7, 7)))[0]
    states, action = rng.normal(size=(rows, 7)), rng.integers(2, size=rows)
    noise = np.column_stack([np.where(action, 0.8, 0.3), np.full((rows, 6), 0.2)]) * rng.normal(size=(rows, 7))
    reached, rewards = states * [0.5, *[0.9] * 6] + noise, states[:, 1] - states[:, 0] ** 2
    logs = Memory.from_arrays(
        states @ rotation, action, rewards, next_observations=reached @ rotation, truncated=np.ones(rows, bool)
    )
    run = fit(logs, algo="planner", gamma=0.8, steps=20_000, hidden=(16,), support=500, batch_size=32, min_support=0)
    assert len(run.summary["kept_features"]) == 1
    probes = states[np.abs(states[:, 0]) < 1][:200]
    values, exact = load_policy(run).q_values(probes @ rotation), risky_walk_values(probes[:, 0], 0.8)
    assert np.median(np.diff(values) / np.diff(exact)) == pytest.approx(1, abs=0.15)
    assert np.abs(values - exact - probes[:, 1:2] / (1 - 0.8 * 0.9)).mean() < 0.4
