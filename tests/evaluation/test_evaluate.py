import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import small_logs
from matplotlib.image import imread

from action_gap import ActionGapWarning, DataError, Memory, evaluate, fit, generate, oracle, predict

QUICK = {"plots": False, "episodes": 4}


def test_every_figure_follows_from_the_policy_and_the_oracle(quick_run, coarse_oracle, pendulum_files):
    shutil.copytree(quick_run, "run")
    (result,) = evaluate("run", oracle=coarse_oracle, episodes=4, residuals="residuals.csv")
    held_out = Memory.load(pendulum_files[1])
    windows, policy = held_out.downsample(10, gamma=0.9), quick_run.policy()
    values, true = policy.q_values(windows.observations), coarse_oracle.policy().q_values(windows.observations)
    difference, true_difference = values[:, 1] - values[:, 0], true[:, 1] - true[:, 0]
    wrong = np.sign(difference) != np.sign(true_difference)
    taken = (values[np.arange(120), windows.actions] + values.max(axis=1)) / 2  # alpha 0.5 doubles each shortfall
    errors = taken - windows.rewards - 0.9**10 * policy.q_values(windows.next_observations).max(axis=1)
    expected = {
        "l1": np.abs(errors).mean(),
        "l2": np.square(errors).mean(),
        "behaviour_return": held_out.rewards.sum() / 6,
        "gap_median": np.median(np.abs(difference)),
        "agreement": 1 - wrong.mean(),
        "regret": np.mean(np.abs(true_difference) * wrong),
        "gap_error": np.median(np.abs(difference / 2 - true_difference)) / np.median(np.abs(true_difference)),
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert (result["target"], result["operator"], result["gap_factor"]) == ("bellman", "al", 2)
    assert result["return_interval"][0] < result["return_mean"] < result["return_interval"][1]
    np.testing.assert_allclose(pd.read_csv("residuals.csv").residual, errors, atol=1e-4)
    names = ["predicted_against_target", "learned_against_true", "gap_distribution", "phase_plane", "gap_maps"]
    assert [Path(path).stem for path in result["plots"]] == names
    assert all(imread(path).std() > 0.02 for path in result["plots"])


def test_an_exact_learner_scores_perfectly_beside_the_oracle_in_one_table(cli, lake):
    table = fit(algo="tabular")
    best = oracle("FrozenLake-v1", env_kwargs={"is_slippery": False})
    learned, optimal = cli("eval", table, best, "--episodes", 3, "--no-plots", "--json").json
    for result in (learned, optimal):
        assert (result["agreement"], result["regret"], result["return_mean"]) == (1, 0, 1)
    assert learned["l1"] == pytest.approx(0, abs=1e-9)
    assert optimal["l1"] is None
    text = cli("eval", table, best, "--episodes", 3, "--no-plots").out
    assert text.split().index(str(table)) < text.split().index(str(best))
    assert cli("eval", "--no-plots", "--json").json[0]["run"] == str(best)


def test_the_null_test_finds_no_gap_where_there_is_none():
    logs = generate("pendulum", 15, hold=1, behaviour="uniform", counterfactual=(1,))
    run = fit(logs, algo="regression", horizon=1, gamma=1, hidden=(32, 32), steps=3000, batch_size=64)
    (result,) = evaluate(run, **QUICK)
    assert result["counterfactual"]["true_gap_median"] == 0
    assert result["counterfactual"]["gap_error"] is None
    assert result["gap_median"] < 0.005 * np.abs(logs.rewards).max()
    assert (result["target"], result["agreement"]) == ("regression", None)
    (result,) = evaluate(run, dataset=generate("pendulum", 1, balance=False), **QUICK)
    assert result["counterfactual"] is None
    assert any("--irresolution 10 --gamma 1 and --horizon 1 or 5 or 10" in note for note in result["notes"])


def test_without_an_environment_the_return_is_left_out(cli, blank_plots):
    run = fit(small_logs(), algo="tabular", eval_dataset=small_logs().select(range(6)))
    (result,) = evaluate(run, plots=False)
    assert (result["return_mean"], result["agreement"], result["rows"]) == (None, None, 6)
    assert "\n  the logged episodes " in cli("eval", run).out
    with pytest.raises(DataError, match="CartPole-v1 gives"):
        evaluate(run, env="cartpole")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.8}, "gamma 0.8 against 0.9"),
        ({"irresolution": 5}, "irresolution 5 against 10"),
        ({"bins": 3}, "actions"),
        ({"env_kwargs": {"g": 3}}, "environment"),
    ],
)
def test_an_oracle_that_does_not_match_is_refused(quick_run, change, message):
    other = oracle("pendulum", **{"gamma": 0.9, "irresolution": 10, "grid": 8} | change)
    with pytest.raises(DataError, match=f"does not match.*{message}"):
        evaluate(quick_run, oracle=other, **QUICK)


def test_the_order_of_an_oracles_torques_does_not_matter(quick_run, coarse_oracle):
    backwards = oracle("pendulum", gamma=0.9, irresolution=10, grid=32, torques=[2, -2])
    first, second = (evaluate(quick_run, oracle=run, **QUICK)[0] for run in (coarse_oracle, backwards))
    assert (first["agreement"], first["gap_error"]) == pytest.approx((second["agreement"], second["gap_error"]))


def test_a_dataset_that_does_not_match_is_refused(quick_run, pendulum_files):
    for dataset in (generate("cartpole", 1), generate("Pendulum-v1", 1, bins=3), generate("Pendulum-v1", 1)):
        with pytest.raises(DataError, match="do not match"):
            evaluate(quick_run, dataset=dataset, oracle=False, **QUICK)
    with pytest.warns(ActionGapWarning, match="not held-out errors"):
        evaluate(quick_run, dataset=pendulum_files[0], oracle=False, **QUICK)


def test_the_recorded_held_out_set_may_move_with_the_project_but_not_change(lake):
    fit(algo="tabular", out="runs/table")
    for folder in ("runs", "datasets"):
        shutil.move(folder, Path("moved", folder))
    assert evaluate("moved/runs/table", **QUICK)[0]["dataset"] == "moved/datasets/lake_eval.parquet"
    shutil.copy("moved/datasets/lake_train.parquet", "moved/datasets/lake_eval.parquet")
    with pytest.raises(DataError, match="has changed"):
        evaluate("moved/runs/table", **QUICK)
    shutil.rmtree("moved/datasets")
    with pytest.warns(ActionGapWarning, match="is gone"):
        assert evaluate("moved/runs/table", **QUICK)[0]["l1"] is None


def test_predict_writes_every_value_for_every_row(cli, quick_run, pendulum_files, pendulum):
    assert cli("predict", quick_run, pendulum_files[0], "values.parquet", "--json").json["operator"] == "al"
    table, values = pd.read_parquet("values.parquet"), quick_run.policy().q_values(pendulum.observations)
    assert list(table) == ["episode", "step", "q_0", "q_1", "best_action", "gap"]
    np.testing.assert_array_equal(table[["q_0", "q_1"]], values)
    np.testing.assert_array_equal(table.best_action, values[:, 1] > values[:, 0])
    np.testing.assert_array_equal(table.gap, np.abs(values[:, 1] - values[:, 0]))
    assert cli("predict", quick_run, pendulum_files[0], "values.parquet").status == 1
    assert cli("predict", quick_run, pendulum_files[0], "values.txt").status == 2


def test_eval_names_the_learner_that_auto_kept(cli, blank_plots):
    run = fit(small_logs(), algo="auto", learners=["tabular"], gamma=0.9, eval_dataset=small_logs().select(range(6)))
    assert "auto which chose tabular" in " ".join(cli("eval", run).out.split())


def test_predict_says_which_action_each_column_is_for(cli):
    logs = Memory.from_arrays([0, 0], ["wait", "fix"], [0, 1], terminated=[True, True])
    logs.save("logs.parquet")
    printed = cli("predict", fit(logs, algo="tabular", holdout=0), "logs.parquet", "values.csv").out
    assert "from 0: fix, wait." in printed
    assert pd.read_csv("values.csv").best_action.tolist() == [0, 0]


def test_predict_leaves_null_what_the_logs_never_showed():
    with pytest.warns(ActionGapWarning):
        run = fit(small_logs().select([0, 1, 2]), algo="tabular", holdout=0)
    known = predict(run, small_logs()).notna().iloc[::2]
    assert known[["q_0", "q_1", "best_action", "gap"]].sum().tolist() == [2, 1, 2, 1]


def test_episodes_with_holes_have_no_logged_return(quick_run, pendulum):
    (result,) = evaluate(
        quick_run, dataset=pendulum.select(pendulum.steps < 100), episodes=2, oracle=False, plots=False
    )
    assert result["behaviour_return"] is None
    assert any("Rows are missing" in note for note in result["notes"])
