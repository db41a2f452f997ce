import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from builders import one_step_logs

import action_gap
from action_gap import Memory

pytestmark = [pytest.mark.usefixtures("blank_plots"), pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")]
STATES = np.random.default_rng(1).normal(size=(50, 2)).astype(np.float32)


def served(cli, run, **inputs):
    assert cli("export-policy", run, "policy.onnx", "--format", "onnx", "--json").json["features"]
    session = onnxruntime.InferenceSession("policy.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["actiongap"])["irresolution"] == 1
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


@pytest.mark.slow
def test_a_value_policy_with_masks_labels_and_support(cli):
    plain = one_step_logs(3000, chances=lambda states: 0.5 * (states[:, 1] < 0), actions=("wait", "go"))
    given = {
        "terminated": plain.terminated,
        "allowed": np.column_stack([np.ones(3000), plain.actions | (plain.rewards > -1)]),
    }
    logs = Memory.from_arrays(100 * plain.observations + 500, plain.actions, plain.rewards, spec=plain.spec, **given)
    run, states = action_gap.fit(logs, steps=30, hidden=[8]), 100 * STATES + 500
    allowed = np.column_stack([np.ones(50, bool), np.arange(50) % 3 > 0])
    found, values = served(cli, run, observations=states, allowed=allowed), run.policy().q_values(states, allowed)
    assert np.isinf(values[allowed]).any() and found["q_values"] == pytest.approx(values, abs=1e-4)
    assert found["action"].tolist() == run.policy().act(states, allowed).tolist()

    assert "flags of the allowed actions" in cli("export-policy", run, "saved").out
    saved = tf.saved_model.load("saved")
    for serve in (saved.serve, saved.signatures["serving_default"]):
        assert serve(observations=states, allowed=allowed)["action_index"].numpy().tolist() == list(
            found["action_index"]
        )
        with pytest.raises(TypeError, match="allowed"):
            serve(observations=states)
    exported = [Path("policy.onnx"), *filter(Path.is_file, Path("saved").rglob("*"))]
    for folder in (Path.cwd(), Path(action_gap.__file__).parent):
        assert not [path for path in exported if bytes(folder) in path.read_bytes()]


@pytest.mark.slow
def test_an_actor_and_the_table_of_its_best_actions(cli):
    import pandas as pd

    logs = Memory.from_arrays(STATES, STATES[:, :1] / 2, STATES[:, 1], terminated=np.ones(50, bool))
    run = action_gap.fit(logs, algo="td3bc", steps=4, hidden=[8])
    assert served(cli, run, observations=STATES)["action"] == pytest.approx(run.policy().act(STATES), abs=1e-5)
    found = action_gap.predict(run, pd.DataFrame(STATES, columns=["obs_0", "obs_1"]))
    assert found.q_best.to_numpy() == pytest.approx(action_gap.predict(run, logs).q_best.to_numpy(), abs=1e-3)


def test_other_kinds_say_what_they_can_do_instead(cli):
    run = action_gap.fit(one_step_logs(100), algo="effects")
    assert "score tables with predict" in cli("export-policy", run, "policy.onnx").err
