"""Blanks, clocks, history and rewards, each against values worked by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import ActionGapWarning, DataError, Memory, UsageError, import_dataset


def read(text, **options):
    Path("log.csv").write_text(text.replace(" / ", "\n"))
    return import_dataset("log.csv", **options)


BLANKS = "episode,x,kind,action,reward / 1,,a,0,1 / 1,4,,1,1 / 1,,b,0,1 / 2,,a,0,1 / 2,8,a,1,1 / 2,6,a,1,1"


def test_blanks_are_an_error_that_names_the_ways_out():
    with pytest.raises(DataError, match=r"Column x .* row 0 .*`missing='indicate'` or `missing='carry'"):
        read(BLANKS, obs="x")


def test_indicate_fills_with_the_median_and_flags():
    frame = read(BLANKS, obs="x,kind", categorical="kind", missing="indicate").to_pandas()
    assert frame.obs_x.tolist() == [6, 4, 6, 6, 8, 6]
    assert frame.obs_x_is_missing.tolist() == [1, 0, 1, 1, 0, 0]
    assert frame.loc[1, ["obs_kind_a", "obs_kind_b", "obs_kind_is_missing"]].tolist() == [0, 0, 1]
    assert frame.next_obs_x_is_missing[:2].tolist() == [0, 1]


def test_carry_never_crosses_episodes():
    frame = read(BLANKS, obs="x,kind", categorical="kind", missing="carry").to_pandas()
    assert frame.obs_x.tolist() == [6, 4, 4, 6, 8, 6]
    assert frame.obs_x_is_missing.tolist() == [1, 0, 0, 1, 0, 0]
    assert frame.obs_kind_a[1] == 1


def test_history_by_hand():
    frame = read(
        "episode,x,action,reward / 1,1,a,0 / 1,3,b,0 / 1,7,a,0 / 2,20,b,0 / 2,25,,", obs="x", history=2
    ).to_pandas()
    assert frame[["obs_x_lag1", "obs_x_lag2", "obs_x_change"]].T.to_numpy().tolist() == [
        [1, 1, 3, 20], [1, 1, 1, 20], [0, 2, 4, 0]
    ]  # fmt: skip
    assert frame[["obs_action_a_lag1", "obs_action_b_lag1", "obs_action_a_lag2"]].T.to_numpy().tolist() == [
        [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]
    ]  # fmt: skip
    states, reached = frame.filter(regex="^obs").to_numpy(), frame.filter(regex="^next_obs").to_numpy()
    assert np.array_equal(reached[:2], states[1:3]) and np.isnan(reached[2]).all()
    assert frame.loc[3, ["next_obs_x_lag1", "next_obs_x_change", "next_obs_action_b_lag1"]].tolist() == [20, 5, 1]


EVENTS = (
    "episode,at,x,action,reward / 1,2026-03-01T00:00,1,a,1 / 1,2026-03-01T01:30,2,b,2 / 1,2026-03-01T09:00,3,b,4"
    " / 1,2026-03-01T12:00,4,,"
)


def test_durations_follow_the_clock_and_survive_every_store(cli):
    memory = read(EVENTS, obs="x", time="at", time_unit="1h")
    assert memory.durations.tolist() == [1.5, 7.5, 3]
    assert memory.returns(0.5)[0] == pytest.approx(1 + 2 * 0.5**1.5 + 4 * 0.5**9)
    memory.save("log.parquet")
    assert cli("check", "log.parquet").status == 0
    for name in ("out.csv", "out.hdf5"):
        cli("export", "log.parquet", name)
        again = import_dataset(name)
        assert (again.durations.tolist(), again.metadata.time_unit) == ([1.5, 7.5, 3], "1h")
    with pytest.raises(DataError, match="different time units"):
        Memory.merge([memory, read(EVENTS, obs="x", time="at", time_unit="1d")])
    with pytest.raises(UsageError, match="`time_unit='1h'"):
        read(EVENTS, obs="x", time="at")
    with pytest.raises(DataError, match=r"runs backwards at row 2 \(line 4\)"):
        read(EVENTS.replace("T09", "T01"), obs="x", time="at", time_unit="1h")


def test_resampling_lasts_until_the_end_state():
    memory = read(
        "episode,t,x,action,reward / 1,0,1,a,1 / 1,4,2,b,2 / 1,14,3,,",
        obs="x",
        time="t",
        resample="4",
        ends="terminated",
    )
    assert (memory.rewards.tolist(), memory.terminated.tolist()) == ([1, 2, 0, 0], [False] * 3 + [True])


def test_resampling_by_its_stated_rules():
    with pytest.warns(ActionGapWarning, match="Left out 1 action"):
        memory = read(EVENTS, obs="x", time="at", resample="4h")
    assert (memory.observations.ravel().tolist(), memory.next_observations.ravel().tolist()) == ([1, 2, 3], [2, 3, 4])
    assert (memory.actions.tolist(), memory.rewards.tolist(), memory.durations.tolist()) == (
        [0, 1, 1],
        [3, 0, 4],
        [1] * 3,
    )


@pytest.mark.parametrize("algo", ["tabular", "trees"])
def test_two_states_with_irregular_durations_against_the_closed_form(algo):
    """Either action swaps the state. From 0, they pay 1 in 0.5 hours or 3 in 4. From 1, 0 in 1 or 2 in 2.5."""
    state, action = np.arange(2000) % 2, np.random.default_rng(0).integers(2, size=2000)
    pays, hours = np.array([[1, 3], [0, 2]]), np.array([[0.5, 4], [1, 2.5]])
    columns = {
        "s": state,
        "next": 1 - state,
        "action": action,
        "reward": pays[state, action],
        "hours": hours[state, action],
    }
    logs = import_dataset(
        pd.DataFrame(columns), obs="s", next_obs="next", categorical="s", duration="hours", horizon=20
    )
    first = (1 + 0.8**0.5 * 2) / (1 - 0.8**3)
    truth = pays + 0.8**hours * np.array([[2 + 0.8**2.5 * first], [first]])
    assert action_gap.learn(logs, algo=algo, gamma=0.8).q_values([0, 1]) == pytest.approx(truth, rel=0.02)


PAID = "episode,x,action,gain,fuel,wear,lived / 1,0,0,5,1,2, / 1,1,1,5,2,0,yes / 2,0,0,3,1,1,no / 2,1,1,3,0,0,no"


def test_costs_weights_and_outcomes():
    assert read(PAID, obs="x", cost="fuel").rewards.tolist() == [-1, -2, -1, 0]
    assert read(PAID, obs="x", reward="gain", cost="fuel,wear", weights=[1, 2, 0.5]).rewards.tolist() == [2, 1, 0.5, 3]
    ended = read(PAID, obs="x", outcome="lived")
    assert (ended.rewards.tolist(), ended.terminated.tolist()) == ([0, 1, 0, 0], [False, True] * 2)
    with pytest.raises(UsageError, match="`weights` needs a number for each"):
        read(PAID, obs="x", cost="fuel,wear")
    with pytest.raises(DataError, match="more than one value in the episode that starts at row 0"):
        read(PAID, obs="x", outcome="fuel")


def test_several_action_columns_make_one_label():
    memory = read("x,tool,speed,reward / 0,saw,2,1 / 0,drill,10,1 / 0,saw,2,1", obs="x", action="tool,speed", horizon=1)
    assert (memory.spec.actions.values, memory.actions.tolist()) == (("drill | 10", "saw | 2"), [1, 0, 1])


def test_labels_and_ids_never_pass_through_floats(cli):
    big = 2**53
    text = f"x,action,reward,code,ticket / 0,1.1,1,1.1,{big} / 0,1.10,1,1.10, / 0,1.1,1,1.1,{big + 1}"
    with pytest.raises(DataError, match=r"both 1\.1 and 1\.10"):
        read(text, obs="x", horizon=1)
    memory = read(text, obs="x", horizon=1, discrete=True)
    assert memory.spec.actions.values == ("1.1", "1.10") and memory.extras["code"].tolist() == ["1.1", "1.10", "1.1"]
    memory.save("log.parquet")
    cli("export", "log.parquet", "log.hdf5")
    assert import_dataset("log.hdf5")._columns.extras["ticket"].to_pylist() == [big, None, big + 1]
    frame = pd.DataFrame({"x": 0, "action": [big, big + 1], "reward": 1})
    assert import_dataset(frame, obs="x", horizon=1).spec.actions.values == (str(big), str(big + 1))


def test_whole_number_categories_are_counted_and_not_ranged():
    memory = read(
        "zip,action,reward / 1,0,1 / 20,1,1 / 10001,0,1 / 60601.0,0,1", obs="zip", categorical="zip", horizon=4
    )
    assert memory.spec.feature_names == ["zip_1", "zip_10001", "zip_20", "zip_60601"]


def test_clock_times_that_float32_merges_are_warned_of():
    times = 1.7e9 + 86_400 * np.repeat(range(20), 6) + 5 * np.tile(range(6), 20)
    with pytest.warns(ActionGapWarning, match="float32, which blurs when"):
        import_dataset(pd.DataFrame({"when": times, "action": 0, "reward": 0}), obs="when", horizon=6)


def test_a_feature_that_float32_would_erase_stops_the_import():
    rows, options = pd.DataFrame({"action": 0, "reward": 0}, range(120)), {"obs": "level", "horizon": 6}
    for spread in (1, 600):
        with pytest.raises(DataError, match=r"round level to steps of 128.*`trust='level'"):
            import_dataset(large := rows.assign(level=1.7e9 + np.linspace(0, spread, 120)), **options)
    with pytest.warns(ActionGapWarning, match="blurs level"):
        import_dataset(large, **options, trust="level")
        import_dataset(rows.assign(level=1 + np.linspace(0, 1e-7, 120)), **options)
