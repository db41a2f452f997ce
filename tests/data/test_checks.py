from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import check_dataset


def changed(column, row, value):
    def change(frame):
        frame.loc[row, column] = value
        return frame

    return change


def repeated(frame):
    return frame.iloc[[*range(8), *range(7, len(frame))]]


NEXT = ["next_obs_cos_theta", "next_obs_sin_theta", "next_obs_theta_dot"]


@pytest.mark.parametrize(
    ("change", "kind", "rows", "status"),
    [
        (changed("terminated", 7, True), "flags_inside_episodes", [7], 1),
        (changed("next_obs_theta_dot", 7, 7.5), "next_observation_mismatch", [7], 1),
        (changed("reward", 7, np.inf), "non_finite", [7], 1),
        (changed("obs_sin_theta", 7, np.nan), "non_finite", [7], 1),
        (changed("action", 7, 2), "actions_out_of_bounds", [7], 1),
        (changed("action_prob", 7, 0), "invalid_action_prob", [7], 1),
        (repeated, "duplicate_steps", [7, 8], 1),
        (changed(NEXT, 199, np.nan), "missing_end_states", [199], 0),
        (lambda frame: frame.drop(index=7), "missing_steps", [6], 0),
        (lambda frame: frame.assign(action=(frame.index == 7).astype(int)), "rare_actions", [7], 0),
    ],
)
def test_a_fault_is_named_with_its_rows_and_the_file_is_untouched(cli, pendulum, change, kind, rows, status):
    change(pendulum.to_pandas()).to_parquet("log.parquet", index=False)
    before = Path("log.parquet").read_bytes()
    assert {found.kind: found.rows for found in check_dataset("log.parquet").findings}[kind] == rows
    outcome = cli("check", "log.parquet")
    assert outcome.status == status
    assert kind.replace("_", " ") in outcome.out
    assert Path("log.parquet").read_bytes() == before


def test_sound_data_has_no_findings_and_lists_its_exact_irresolutions(cli, pendulum_files):
    report = cli("check", pendulum_files[0], "--json").json
    assert (report["findings"], report["exact_irresolutions"]) == ([], [1, 2, 5, 10])


@pytest.mark.parametrize("env", ["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1", "Taxi-v4"])
def test_ordinary_motion_is_not_taken_for_a_reset(env):
    assert check_dataset(action_gap.generate(env, 3, behaviour="uniform")).findings == []


def test_time_limits_logged_as_terminations_are_suspected():
    frame = pd.DataFrame({"x": np.tile(range(4), 6), "action": [0, 1] * 12, "reward": 1, "done": [0, 0, 0, 1] * 6})
    kinds = [found.kind for found in check_dataset(action_gap.import_dataset(frame, obs="x", done="done")).findings]
    assert "time_limit_as_termination" in kinds


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_info_draws(cli, env):
    action_gap.generate(env, 3, behaviour="uniform").save("log.parquet")
    assert Path(cli("info", "log.parquet", "--plot", "--json").json["plot"]).read_bytes().startswith(b"\x89PNG")
