"""Small made-up files, each with a trouble that real logs have."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import ActionGapWarning, DataError, Memory, import_dataset

CASES = Path(__file__).parent / "cases"


def table(logs, **options):
    return action_gap.learn(logs, algo="tabular", holdout=0, **options)


def test_numbered_ads_come_back_under_their_own_numbers():
    roles = {"obs": "segment,device", "categorical": "segment,device", "action": "ad", "reward": "click"}
    policy = table(import_dataset(CASES / "ads_text.csv", **roles, episode="user", ends="terminated"), gamma=0)
    found = action_gap.predict(policy, CASES / "ads_text.csv")
    assert found.groupby("segment").best_label.agg(set).to_dict() == {"loyal": {2}, "new": {1}, "NA": {3}}
    assert found.attrs["actions"] == [1, 2, 3]


def test_a_duration_column_is_used_or_named():
    roles = {"obs": "s", "next_obs": "s2", "categorical": "s"}
    logs = import_dataset(CASES / "unequal_durations.csv", **roles, duration="duration")
    assert table(logs, gamma=0.9).q_values([0])[0] == pytest.approx([10, 9.29])
    with pytest.warns(ActionGapWarning, match="duration was not used"):
        import_dataset(CASES / "unequal_durations.csv", **roles)


def test_dropped_frames_show_in_a_timestamp(cli):
    roles = {"obs": "observation.state", "reward": "next.reward", "done": "next.done", "episode": "episode_index"}
    with pytest.warns(ActionGapWarning, match="after row 12"):
        assert not import_dataset(
            CASES / "robot_dropped.parquet", **roles, step="timestamp", horizon=10
        ).terminated.any()
    assert "--step frame_index" in cli("import", CASES / "robot_dropped.parquet", "out.parquet").err


def test_one_step_episodes_with_two_action_columns():
    roles = {"obs": "s", "categorical": "s", "action": "machine,tool"}
    logs = import_dataset(CASES / "two_discrete_actions.csv", **roles, horizon=1, ends="terminated")
    assert logs.terminated.sum() == 300
    found = action_gap.predict(table(logs), pd.DataFrame({"s": [0, 1]}))
    assert (found.best_label.tolist(), found.gap.tolist()) == (["0 | 0", "2 | 1"], pytest.approx([0.5, 0.5]))


def test_a_month_that_lacks_a_category_and_an_action():
    january, february = (
        import_dataset(CASES / f"{month}.csv", obs="seg", categorical="seg", action_prob="p")
        for month in ("january", "february")
    )
    found = action_gap.predict(action_gap.learn(january, algo="tabular", eval_dataset=february), february)
    assert found.best_label.tolist() == np.where(february.to_pandas().obs_seg_b, "mail", "text").tolist()
    assert found.gap.to_numpy() == pytest.approx(1)
    assert len(Memory.merge([february, january])) == len(january) + len(february)


def test_a_log_without_features(cli):
    logs = import_dataset(
        CASES / "arms_no_context.csv", action="arm", cost="cost", action_prob="p", horizon=1, ends="terminated"
    )
    assert table(logs).act(pd.DataFrame({"anything": [7]})).tolist() == [2]
    assert (
        "--obs none"
        in cli("import", CASES / "arms_no_context.csv", "out.parquet", "--action", "arm", "--action-prob", "p").err
    )


def test_rows_that_hold_the_action_which_led_to_them():
    with pytest.raises(DataError, match="`shift_actions"):
        import_dataset(CASES / "action_on_next_row.csv", obs="x")
    logs = import_dataset(CASES / "action_on_next_row.csv", obs="x", shift_actions=True)
    assert logs.observations.ravel().tolist() == [0, 1, 3, 4] and logs.rewards.tolist() == [10, 20, 10, 30]
    assert logs.spec.actions.decode(logs.actions).tolist() == [1, 2, 1, 3]


def test_a_file_without_a_header():
    with pytest.raises(DataError, match=r"header is missing.*`names"):
        import_dataset(CASES / "headerless.csv")
    assert (
        len(import_dataset(CASES / "headerless.csv", names="x,y,action,reward,terminated", obs="x,y", horizon=50))
        == 100
    )


def test_rllibs_older_batches():
    info = import_dataset(CASES / "rllib_batches.json").info()
    assert (info["rows"], info["episodes"], info["mean_return"]) == (36, 12, 3)


@pytest.mark.parametrize(
    ("text", "lack"),
    [
        ("episode,state,action,reward\n1,low,a,1\n1,high,b,0\n", None),
        ("episode,mood,action,reward\n1,low,a,1\n1,high,b,0\n", "also goes in --categorical: mood"),
        ("x,action,reward\n1,0,1\n2,1,0\n", "Nothing marks where episodes end"),
        ("episode,x,lever,reward\n1,1,0,1\n", "Put a column's name for COLUMN after --action"),
    ],
)
def test_a_suggested_command_runs_as_printed_or_says_what_it_lacks(cli, text, lack):
    Path("log.csv").write_text(text)
    advice = cli("import", "log.csv", "out.parquet").err
    (command,) = (line for line in advice.splitlines() if line.startswith("  actiongap"))
    assert lack in advice if lack else cli(*shlex.split(command)[1:]).status == 0
