"""Files that other people's tools wrote, against the figures known for them."""

import numpy as np
import pytest

from action_gap import check_dataset, export_dataset, import_dataset

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")

COACH = {
    "obs": "state_feature_*",
    "episode": "episode_id",
    "step": "transition_number",
    "action_prob": "all_action_probabilities",
}
CARTPOLE = "d3rlpy_v1/cartpole_random_v1.1.0.h5"


@pytest.mark.parametrize(
    ("name", "options", "rows", "episodes", "terminated", "usable", "mean_return"),
    [
        ("d3rlpy_v1/pendulum_random_v1.1.0.h5", {}, 99_500, 500, 0, 99_000, -1223.62),
        ("d3rlpy_v1/pendulum_v1.1.0.h5", {}, 99_500, 500, 0, 99_000, -180.48),
        (CARTPOLE, {}, 99_999, 4512, 4511, 99_998, 22.16),
        ("minari/D4RL/door/human-v2", {}, 6729, 25, 0, 6729, 802.81),
        ("csv/coach_acrobot_dataset.csv", COACH, 9804, 30, 0, 9804, -326.23),
        ("csv/coach_acrobot_dataset.csv", COACH | {"horizon": 500, "ends": "terminated"}, 9804, 30, 17, 9804, -326.23),
        ("npz/expert_cartpole.npz", {}, 49_527, 100, 0, 49_427, 495.27),
    ],
)
def test_each_file_imports_to_its_figures(public_data, name, options, rows, episodes, terminated, usable, mean_return):
    info = import_dataset(public_data / name, **options).info()
    counts = [info[key] for key in ("rows", "episodes", "terminated_episodes", "usable_transitions")]
    assert counts == [rows, episodes, terminated, usable]
    assert info["mean_return"] == pytest.approx(mean_return, abs=0.005)


def test_check_points_out_the_doubled_flags_and_an_export_keeps_them(public_data):
    memory = import_dataset(public_data / CARTPOLE)
    (finding,) = (found for found in check_dataset(memory).findings if found.severity == "error")
    assert (finding.kind, len(finding.rows)) == ("flags_inside_episodes", 4511)
    assert "doubled" in finding.message
    assert memory.terminated[np.add(finding.rows, 1)].all()
    export_dataset(memory, "out.h5")
    assert import_dataset("out.h5").fingerprint() == memory.fingerprint()


def test_the_door_episodes_are_minaris_own_in_numeric_order(public_data):
    import minari

    folder = public_data / "minari/D4RL/door/human-v2"
    for mine, theirs in zip(import_dataset(folder).episodes(), minari.MinariDataset(folder / "data"), strict=True):
        np.testing.assert_array_equal(mine.next_observations, theirs.observations[1:].astype(np.float32))
        np.testing.assert_array_equal(mine.rewards, theirs.rewards)
