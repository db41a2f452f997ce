"""Files that releases wrote: v1/ is from 7a121e5. They are never rewritten, and a new release adds a folder."""

import json
import zipfile

import numpy as np
import pytest
from builders import PROJECT

import action_gap

STORED = PROJECT / "tests/project/stored"
RUNS = sorted(path.parent for path in STORED.glob("*/*/config.json"))


def test_a_version_1_dataset_opens_whole():
    memory = action_gap.Memory.load(STORED / "v1/windows.parquet")
    np.testing.assert_allclose(memory.rewards, [5.23, 13.36, 7])
    assert memory.durations.tolist() == [3, 3, 1]
    assert memory.observations.tolist() == [[0], [3], [6]]
    assert memory.next_observations.tolist() == [[3], [6], [7]]
    assert memory.actions.tolist() == [0, 1, 0]
    assert memory.terminated.tolist() == [False, False, True]
    assert memory.extras["note"].tolist() == ["a", "d", "g"]
    assert memory.episode_returns().tolist() == [28]
    assert (memory.irresolution, memory.metadata.gamma) == (3, 0.9)


def test_a_version_1_dataset_keeps_its_spaces_and_its_missing_end_state():
    memory = action_gap.Memory.load(STORED / "v1/continuous.parquet")
    assert memory.spec.flatten({"gear": 2, "speed": [0.5, 1.5]}).tolist() == memory.observations[0].tolist()
    assert memory.spec.features[0] == action_gap.Feature("gear", 3, 1)
    assert memory.spec.actions.high == (1, 100)
    assert memory.actions.tolist() == [[0.25, 70], [-1, 0]]
    assert memory.usable.tolist() == [True, False]


@pytest.mark.parametrize("folder", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_finished_run_opens_and_predicts_what_its_release_did(folder):
    expected = json.loads((folder.parent / f"predictions/{folder.name}.json").read_text())
    run, observations = action_gap.Run(folder), expected["observations"]
    policy = run.policy()
    assert policy.irresolution == expected["irresolution"]
    np.testing.assert_allclose(policy.act(observations), expected["actions"], rtol=1e-6, atol=1e-6)
    if "q_values" in expected:
        # Rounding in float32 goes with the largest value, even where another is near 0.
        size = np.abs(np.nan_to_num(expected["q_values"], neginf=0)).max()
        np.testing.assert_allclose(policy.q_values(observations), expected["q_values"], rtol=0, atol=1e-6 * size)
    assert run.summary["device"] == "/CPU:0" and "step" in run.metrics


def test_the_runs_cover_the_stored_classes():
    models = "".join(zipfile.Path(path, "config.json").read_text() for path in STORED.glob("*/*/model.keras"))
    classes = "Actor CategoricalValuePolicy ConstrainedValues Dense DynamicsModel RunningScale SoftHot Standardize"
    assert [name for name in classes.split() if f'"actiongap>{name}"' not in models] == []
    assert list(STORED.glob("*/*/support.npz"))


def test_an_imported_dataset_and_its_run_with_members_are_still_of_use():
    memory = action_gap.Memory.load(STORED / "946d3ce/logs.parquet")
    assert (len(memory), memory.episode_count, memory.spec.feature_names) == (1800, 600, ["level"])
    table = action_gap.predict(STORED / "946d3ce/members", memory)
    assert (table.gap_low <= table.gap_high).any() and set(table.verdict[memory.observations[:, 0] > 0.3]) == {
        "unsupported"
    }
