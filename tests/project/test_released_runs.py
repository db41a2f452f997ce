"""Runs that the release stored, finished or not. stored/record_runs.py made them and recorded their answers."""

import json
import os
import shlex
import shutil
import zipfile

import numpy as np
import pytest
from builders import PROJECT
from project.released.surface import key_paths

import action_gap

STORED = PROJECT / "tests/project/stored/v1"
RUNS = sorted(path.parent.name for path in STORED.glob("*/config.json"))
# Each resumption compiles for a second or two, so by default one of each way of checkpointing stands for the rest.
UNFINISHED = ["bcq", "planner", "td3", "ppo"]
if os.environ.get("ACTIONGAP_TEST_EVERY_RESUME"):
    UNFINISHED = sorted(path.stem for path in STORED.glob("unfinished/*.zip"))


def assert_predicts(folder, expected, tolerance):
    policy, observations = action_gap.load_policy(folder), expected["observations"]
    assert policy.irresolution == expected["irresolution"]
    np.testing.assert_allclose(policy.act(observations), expected["actions"], rtol=tolerance, atol=tolerance)
    if "q_values" in expected:
        # Rounding in float32 goes with the largest value, even where another is near 0.
        size = np.abs(np.nan_to_num(expected["q_values"], neginf=0)).max()
        np.testing.assert_allclose(policy.q_values(observations), expected["q_values"], rtol=0, atol=tolerance * size)


def test_the_runs_cover_every_kind_and_every_stored_class():
    kinds = {json.loads((STORED / name / "config.json").read_text())["kind"] for name in RUNS}
    assert kinds == {"grid", "table", "actor", "planner", "network"}
    models = "".join(zipfile.Path(path, "config.json").read_text() for path in STORED.glob("*/model.keras"))
    classes = "Actor CategoricalValuePolicy ConstrainedValues Dense DynamicsModel RunningScale SoftHot Standardize"
    assert [name for name in classes.split() if f'"actiongap>{name}"' not in models] == []


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_predicts_what_the_release_did(name):
    assert_predicts(STORED / name, json.loads((STORED / f"predictions/{name}.json").read_text()), 1e-6)


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_run_resumes_to_where_the_release_took_it(name, cli, blank_plots):
    expected = json.loads((STORED / f"unfinished/{name}.json").read_text())
    shutil.unpack_archive(STORED / f"unfinished/{name}.zip")
    for dataset in STORED.glob("unfinished/*.parquet"):
        shutil.copy(dataset, ".")
    outcome = cli(*shlex.split(expected["command"]), "--resume", "--json")
    assert key_paths(expected["printed"]) - key_paths(outcome.json) == set()
    assert outcome.json["steps"] == expected["printed"]["steps"]
    assert "from the beginning" not in outcome.err and "afresh" not in outcome.err
    assert action_gap.Run("run").config["finished"]
    # Looser than for a finished run, as updates compound the rounding of another compiler or processor.
    assert_predicts("run", expected, 1e-4)
    assert cli(*shlex.split(expected["command"]), "--resume", "--json").json == outcome.json
