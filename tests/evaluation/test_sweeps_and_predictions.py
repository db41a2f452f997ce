"""References and allowed actions, as they reach studies and `predict`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import NEXT, REWARDS, small_logs, small_mdp

import action_gap
from action_gap import Memory, UsageError, fit, predict, report, sweep
from action_gap.evaluation.references.choosing import REFERENCES
from action_gap.tabular import solve

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")


def study(settings):
    Path("study").mkdir(exist_ok=True)
    small_logs().save("study/logs.parquet", force=True)
    grid = 'dataset = "logs.parquet"\neval_dataset = "logs.parquet"\nalgo = "tabular"\ngamma = 0.9\nseed = [0, 1]'
    Path("study/file.toml").write_text(f"[eval]\n{settings}\n[[grid]]\n{grid}\n")
    return "study/file.toml"


@pytest.mark.slow
def test_a_registered_reference_reaches_two_workers_and_the_report(monkeypatch):
    monkeypatch.setattr(REFERENCES, "registered", {})
    backwards = -solve(small_mdp(0.9))
    action_gap.register_reference("backwards", lambda observations: backwards[observations[:, 0].astype(int)])
    table = sweep(study('truth = "backwards"'), out="out", workers=2)
    assert table.relative_regret.tolist() == pytest.approx([2, 2])  # always the worse of two actions
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **options: Path(path).touch())
    assert "relative regret" in report("out").read_text()
    table.drop(columns="relative_regret").to_parquet("older.parquet")
    assert report("older.parquet", out="older").exists()


def test_a_truth_that_is_fitted_again_judges_the_cells_again(blank_plots):
    path, logs = study('truth = "judge"'), small_logs().to_pandas()
    for sign in (1, -1):
        rewards = Memory.from_pandas(logs.assign(reward=sign * logs.reward))
        judge = fit(rewards, algo="tabular", gamma=0.9, holdout=0, out="study/judge", force=True)
        true, best = judge.policy().q_values(np.arange(4)), solve(small_mdp(0.9)).argmax(axis=1)
        agreement = np.mean(true[range(4), best] == true.max(axis=1))
        assert sweep(path, out="out", workers=1).agreement.tolist() == [agreement] * 2
    assert agreement < 1


def test_rollout_options_without_rollouts_are_refused_before_any_work():
    with pytest.raises(UsageError, match="need `truth` rollouts"):
        sweep(study("rollouts = 4"), out="out")


def test_predict_leaves_a_forbidden_action_null_and_never_picks_it(blank_plots):
    policy, best = fit(small_logs(), algo="tabular", gamma=0.9, holdout=0).policy(), solve(small_mdp(0.9)).argmax(1)
    allowed = np.ones((4, 2), bool)
    allowed[0, best[0]] = False
    taken = allowed.argmax(axis=1)
    logs = Memory.from_arrays(
        np.arange(4),
        taken,
        REWARDS[range(4), taken],
        next_observations=NEXT[range(4), taken],
        terminated=np.ones(4, bool),
        allowed=allowed,
        spec=policy.spec,
    )
    table = predict(policy, logs)
    np.testing.assert_array_equal(table[["q_0", "q_1"]].notna(), allowed)
    assert table.best_action.tolist() == [1 - best[0], *best[1:]]
    pd.testing.assert_series_equal(table.gap, (table.q_0 - table.q_1).abs(), check_names=False)
