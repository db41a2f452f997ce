"""What users of offline-RL libraries trip on, a test for each. Diverging fits are in test_fit.py."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import action_gap
from action_gap import DataError, Memory, check_dataset, fit, import_dataset

pytestmark = pytest.mark.usefixtures("blank_plots")

QUICK = {"steps": 400, "hidden": (16,), "holdout": 0}


def table(x, action=0, reward=1.0, **columns):
    return pd.DataFrame({"x": x, "action": action, "reward": reward, **columns})


def test_rows_with_nothing_to_mark_episodes():
    frame = table(np.arange(1000.0))
    with pytest.raises(DataError, match=r"`episode.*`terminated.*`horizon"):
        import_dataset(frame, obs="x")
    assert [len(episode) for episode in import_dataset(frame, obs="x", horizon=999).episodes()] == [999, 1]


def test_shuffled_patients(cli):
    rng, visit = np.random.default_rng(0), np.tile(range(1, 13), 10)
    frame = pd.DataFrame({"patient": np.repeat([f"p{n}" for n in range(10)], 12), "visit": visit, "bp": 100 + visit})
    frame = frame.assign(hr=rng.normal(70, 5, 120), dose=rng.choice([5, 10], 120), outcome=rng.normal(size=120))
    roles = ["--obs", "bp,hr", "--action", "dose", "--reward", "outcome", "--episode", "patient", "--step", "visit"]
    frame.sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    assert cli("import", "log.csv", "log.parquet", *roles).status == 0
    stored = pd.read_parquet("log.parquet")
    assert (stored.patient.tolist(), stored.obs_bp.tolist()) == (frame.patient.tolist(), frame.bp.tolist())
    assert cli("fit", "log.parquet", "--steps", 20, "--hidden", 4).status == 0
    (result,) = cli("eval", "--json").json
    assert result["l1"] > 0
    assert result["return_mean"] is None

    frame.iloc[[*range(120), 3]].to_csv("log.csv", index=False)
    assert "row 3 (line 5) and row 120 (line 122)" in cli("import", "log.csv", "again.parquet", *roles).err


def test_one_step_that_terminates():
    memory = import_dataset(table([0], reward=5.0, next_x=1, terminated=True), obs="x", next_obs="next_x")
    assert (len(memory), memory.usable.sum()) == (1, 1)
    assert fit(memory, **QUICK).policy().q_values([[0]]).item() == pytest.approx(5, abs=0.05)


def test_a_truncated_episode_without_its_end_state():
    memory = import_dataset(table([0, 1, 2], reward=[1.0, 2, 4], truncated=[0, 0, 1]), obs="x")
    assert memory.episode_returns().tolist() == [7]
    assert memory.transitions(0.9).reward.tolist() == [1, 2]
    assert memory.info()["usable_transitions"] == 2
    assert any("unknown for 1 row" in note for note in memory.metadata.notes)


def test_rewards_logged_a_row_late():
    aligned = table([0, 1, 5], [0, 1, 1], [3.0, 4, 7], y=[1, 2, 6], episode=[0, 0, 1], terminated=[0, 1, 0])
    late = table([0, 1, 2, 5, 6], [0, 1, None, 1, None], [None, 3.0, 4, 0, 7], episode=[0, 0, 0, 1, 1])
    late["terminated"] = [0, 0, 1, 0, 0]
    pd.testing.assert_frame_equal(
        import_dataset(late, obs="x", shift_rewards=True).to_pandas(),
        import_dataset(aligned, obs="x", next_obs="y").to_pandas(),
    )
    with pytest.raises(DataError, match="`shift_rewards"):
        import_dataset(late, obs="x")


@pytest.mark.parametrize(("options", "left"), [({"next_obs": "y"}, [0, 1, 2, 100, 101, 102]), ({}, [0, 1, 100, 101])])
def test_no_transition_joins_two_episodes(options, left):
    x = np.array([0, 1, 2, 100, 101, 102])
    steps = import_dataset(table(x, y=x + 1, truncated=[0, 0, 1] * 2), obs="x", **options).transitions(0.9)
    assert steps.observation.ravel().tolist() == left
    assert (steps.next_observation == steps.observation + 1).all()
    assert (steps.discount == 0.9).all()


@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
def test_an_unflagged_jump_and_a_stray_flag_are_found_and_not_repaired():
    x = 0.1 * np.arange(100) + 20 * (np.arange(100) > 40)
    memory = import_dataset(table(x, episode=0, terminated=np.arange(100) == 70), obs="x")
    rows = {finding.kind: finding.rows for finding in check_dataset(memory).findings}
    assert (rows["unflagged_resets"], rows["flags_inside_episodes"]) == ([40], [70])
    assert (memory.episode_count, memory.terminated.sum()) == (1, 1)


@pytest.mark.parametrize(("discrete", "kind"), [(None, "4 discrete (20, 30, 40, 50)"), (False, "continuous")])
def test_doses_are_never_51_classes(discrete, kind):
    memory = import_dataset(table(range(4), [20.0, 30.0, 40.0, 50.0], episode=0), obs="x", discrete=discrete)
    assert memory.spec.actions.describe().startswith(kind)
    assert any(kind in note for note in Memory.load(memory.to_bytes()).metadata.notes)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[0, 2, 3], ["rest", "surgery", "tablet"]])
def test_action_labels_survive(labels):
    run = fit(import_dataset(table([0, 0, 0], labels, [-4.0, -1, -3], terminated=True), obs="x"), **QUICK)
    assert run.policy().act([[0]]).tolist() == labels[1:2]


@pytest.mark.ci
@pytest.mark.parametrize("options", [{}, {"algo": "cql", "alpha": 0.01}, {"algo": "bcq"}], ids=str)
def test_an_unseen_action_is_neither_best_nor_runner_up(options):
    spec = action_gap.spec_from_spaces(spaces.Discrete(1), spaces.Discrete(4))
    memory = Memory.from_arrays([0, 0, 0], [0, 2, 3], [-4.0, -1, -3], terminated=[True] * 3, spec=spec)
    row = action_gap.predict(fit(memory, **QUICK, **options), memory).iloc[0]
    assert (row.best_action, row.gap) == pytest.approx((2, 2), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("algo", [None, "td3bc"])
def test_continuous_actions_in_their_own_units(algo):
    rng = np.random.default_rng(0)
    dose = rng.uniform(-10, 110, 1000).clip(0, 100)
    memory = import_dataset(table(rng.normal(size=1000), dose, -(((dose - 70) / 10) ** 2), terminated=True), obs="x")
    run = fit(memory, algo=algo, steps=1500, hidden=(32, 32), batch_size=64)
    assert run.summary["algo"] == (algo or "iql")
    assert np.isfinite(run.metrics.loss[1:]).all()
    np.testing.assert_allclose(run.policy().act([[-1], [1]]), 70, atol=5)


@pytest.mark.slow
def test_structured_observations():
    assert action_gap.generate("Blackjack-v1", 2).spec.features[1].categories == 11
    cliff = action_gap.generate("CliffWalking-v1", 1, env_kwargs={"max_episode_steps": 50}, behaviour="uniform")
    assert fit(cliff, steps=2, hidden=(4,), holdout=0).policy().model.trainable_variables[0].shape == (48, 4)

    space = spaces.Dict(speed=spaces.Box(0, 1, (1,)), gear=spaces.Discrete(3))
    states = [{"speed": [0.5], "gear": 2}, {"gear": 0, "speed": [0.1]}]
    spec = action_gap.spec_from_spaces(space, spaces.Discrete(2))
    memory = Memory.from_arrays(states, [0, 1], [1.0, 2], terminated=[True] * 2, spec=spec)
    assert memory.to_pandas().obs_gear.tolist() == [2, 0]
    policy = fit(memory, steps=2, hidden=(4,), holdout=0).policy()
    np.testing.assert_array_equal(policy.q_values(states[:1]), policy.q_values([{"gear": 2, "speed": [0.5]}]))


@pytest.mark.parametrize("value", [np.nan, 1e300])
def test_a_value_that_cannot_be_learned_from(value):
    with pytest.raises(DataError, match=r"Column x .* row 1"):
        import_dataset(table([0, value, 2], episode=0), obs="x")


@pytest.mark.slow
def test_a_large_mean_and_a_constant_column_give_the_same_outputs_in_a_new_process():
    x = 1000 + np.linspace(-1, 1, 50)
    import_dataset(table(x, reward=x - 1000, fixed=7, terminated=True), obs="x,fixed").save("log.parquet")
    before = fit("log.parquet", out="run", **QUICK).policy().q_values([[1000.5, 7]])
    assert before.item() == pytest.approx(0.5, abs=0.1)
    Path("log.parquet").unlink()
    script = "import action_gap; print(action_gap.load_policy('run').q_values([[1000.5, 7]]).tolist())"
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == before.tolist()
