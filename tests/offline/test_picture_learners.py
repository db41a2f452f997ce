import keras
import numpy as np
import pytest
from picture_tasks import STEPS, Drift, drift

import action_gap
from action_gap.offline import learners_that
from action_gap.training.choices import learner_config

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
QUICK = {"frames": 2, "gamma": 0.5, "steps": 300, "hidden": (16,), "lr": 3e-3}


@pytest.fixture(scope="module")
def logs():
    return action_gap.generate(drift, 150, behaviour="uniform")


def stacks_of(logs):
    """Written out plainly: the picture before, or at an episode's start the same one, and then the row's own."""
    pictures, rows = np.asarray(logs.observations), np.arange(len(logs))
    return np.stack([pictures[np.where(logs.steps == 0, rows, rows - 1)], pictures], axis=1)


def sees_motion(policy, env=drift):
    return action_gap.measure_returns(policy, env, 30).min() >= STEPS - 1


@pytest.mark.ci
def test_a_stored_fit_stacks_alike_when_it_learns_plays_and_predicts(logs, blank_plots):
    run = action_gap.fit(logs, **QUICK)
    (result,) = action_gap.evaluate(run, env=drift, episodes=30)
    assert result["return_mean"] >= STEPS - 1
    table = action_gap.predict(run, logs)
    np.testing.assert_allclose(table[["q_0", "q_1"]], run.policy().q_values(stacks_of(logs)), atol=1e-5)
    assert table.gap[logs.steps > 0].median() == pytest.approx(1, abs=0.15)
    with pytest.raises(action_gap.DataError, match="reads pictures"):
        action_gap.evaluate(run, ope=True)
    with pytest.raises(action_gap.DataError, match="reads pictures"):
        action_gap.predict(run, table)


@pytest.mark.parametrize("algo", ["trees", "auto", "planner", "td3bc"])
def test_a_learner_that_cannot_take_pictures_says_which_can(logs, algo):
    with pytest.raises(action_gap.DataError, match=r"does not take pictures.*fqi.*cql"):
        action_gap.learn(logs, algo=algo)


def test_gaps_points_to_members(logs):
    with pytest.raises(action_gap.DataError, match="has pictures"):
        action_gap.gaps(logs)


@pytest.mark.slow
@pytest.mark.parametrize("algo", sorted(set(learners_that(lambda learner: learner.pictures)) - {"fqi", "bc"}))
def test_every_value_learner_of_pictures_sees_motion(logs, algo):
    assert sees_motion(action_gap.learn(logs, algo=algo, **QUICK))


@pytest.mark.slow
def test_bc_copies_a_rule_of_two_pictures(logs):
    shown = action_gap.generate(drift, 100, behaviour=action_gap.learn(logs, **QUICK))
    assert sees_motion(action_gap.learn(shown, algo="bc", **QUICK))


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "dtype"), [((3, 9, 20), "float32"), ((1, 5), "bool"), ((19, 17, 1), "uint8")])
def test_odd_pictures_are_learned(shape, dtype):
    def make():
        return Drift(shape, dtype)

    assert sees_motion(action_gap.learn(action_gap.generate(make, 150, behaviour="uniform"), **QUICK), make)


@pytest.mark.slow
def test_a_network_of_your_own_gets_the_pictures(logs):
    def build(inputs, outputs):
        assert inputs == (2, 5, 7)
        layers = [keras.layers.Flatten(), keras.layers.Dense(32, "relu"), keras.layers.Dense(outputs)]
        return keras.Sequential([keras.Input(inputs), *layers])

    assert sees_motion(action_gap.learn(logs, network=build, **QUICK))
    with pytest.raises(action_gap.UsageError, match=r"\[B, 2, 5, 7\] to \[B, 2\]"):
        action_gap.learn(logs, network=keras.Sequential([keras.layers.Dense(2)]), **QUICK)


@pytest.mark.slow
def test_members_decide_only_where_the_pictures_tell(logs):
    table = action_gap.predict(action_gap.fit(logs, members=4, workers=1, **QUICK), logs)
    is_decided = table.verdict == "decided"
    assert is_decided[logs.steps > 0].mean() > 0.8
    assert is_decided[logs.steps == 0].mean() < 0.3


@pytest.mark.slow
def test_a_fit_resumes_exactly(logs):
    options = QUICK | {"steps": 600}
    with pytest.raises(ZeroDivisionError):
        action_gap.fit(logs, out="cut", callbacks=lambda _: 1 / 0, **options)
    resumed, whole = action_gap.fit(logs, out="cut", resume=True, **options).policy(), action_gap.learn(logs, **options)
    np.testing.assert_equal(resumed.model.get_weights(), whole.model.get_weights())


@pytest.mark.slow
@pytest.mark.tensorflow
def test_exports_take_the_pictures_as_they_are(logs):
    import onnxruntime
    import tensorflow as tf

    run, stacks = action_gap.fit(logs, algo="bcq", **QUICK), stacks_of(logs)[:20]
    for name in ("saved", "policy.onnx"):
        assert action_gap.export_policy(run, name)["picture"]["frames"] == 2
    saved = tf.saved_model.load("saved")
    (converted,) = onnxruntime.InferenceSession("policy.onnx").run(["q_values"], {"observations": stacks})
    for found in (saved.serve(stacks)["q_values"], converted):
        np.testing.assert_allclose(found, run.policy().q_values(stacks), atol=1e-4)
    assert np.isneginf(run.policy().q_values(stacks, allowed=[True, False])[:, 1]).all()


@pytest.mark.parametrize(
    ("options", "polyak"), [({}, 0.005), ({"steps": 10_000}, 0.01), ({"steps": 500}, 0.05), ({"polyak": 0.2}, 0.2)]
)
def test_the_target_network_is_as_slow_as_the_length_of_a_fit_allows(options, polyak):
    pictures = action_gap.Memory.from_arrays(np.zeros((2, 4, 4, 1), np.uint8), [0, 1], [0, 1], terminated=[True, True])
    assert learner_config("cql", options, pictures.spec).polyak == pytest.approx(polyak)
