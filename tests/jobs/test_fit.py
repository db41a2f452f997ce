import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from builders import episode, small_logs, small_mdp

from action_gap import (
    ActionGapWarning,
    DataError,
    DivergenceError,
    Memory,
    Run,
    evaluate,
    fit,
    generate,
    load_policy,
    tabular,
)
from action_gap.training.monitor import Monitor

TINY = {"hidden": (8,), "steps": 40}


def test_a_run_folder_holds_what_is_promised(quick_run, pendulum):
    files = {str(path.relative_to(quick_run.path)) for path in quick_run.path.rglob("*")}
    assert {"config.json", "provenance.json", "metrics.csv", "model.keras", "plots/loss.png"} <= files
    assert quick_run.provenance["dataset_hash"] == pendulum.fingerprint()
    assert {quick_run.summary["backend"], "keras", "actiongap"} <= set(quick_run.provenance["versions"])
    assert (quick_run.summary["device"], quick_run.summary["steps"]) == ("/CPU:0", 300)
    assert quick_run.metrics.step.iloc[-1] == 300
    policy = load_policy(quick_run)
    assert policy.irresolution == 10
    assert policy.act(pendulum.observations[:5]).shape == (5, 1)
    assert set(policy.act(pendulum.observations).ravel()) == {-2, 2}
    with pytest.raises(DataError, match="3 features"):
        policy.q_values(np.zeros((2, 4)))


@pytest.mark.ci
@pytest.mark.usefixtures("blank_plots")
@pytest.mark.parametrize(
    ("flags", "operator", "parameters", "irresolution"),
    [
        ("--algo pal --alpha 0.4", tabular.sampled_persistent_advantage_learning, {"alpha": 0.4}, 1),
        ("--algo munchausen --alpha 0.5 --tau 0.3", tabular.munchausen, {"alpha": 0.5, "tau": 0.3, "l0": -1}, 1),
        ("--algo dau --dt 0.25", tabular.bellman, {}, 1),
        ("--algo pfqi --irresolution 3", tabular.bellman, {}, 3),
    ],
    ids=["pal", "munchausen", "dau", "pfqi"],
)
def test_an_operator_goes_from_its_flags_to_a_stored_exact_limit(cli, flags, operator, parameters, irresolution):
    small_logs().save("logs.parquet")
    shared = "--gamma 0.7 --hidden 32 --steps 3000 --trace-every 3000 --batch-size 32 --polyak 0.1 --holdout 0 --json"
    summary = cli("fit", "logs.parquet", *flags.split(), *shared.split()).json
    assert (summary["learner"], summary["irresolution"]) == (flags.split()[1], irresolution)
    exact = tabular.solve(small_mdp(0.7).repeated(irresolution), operator, **parameters)
    np.testing.assert_allclose(load_policy(summary["run"]).q_values(range(4)), exact, atol=0.01)


@pytest.mark.slow
def test_the_seed_fixes_the_weights():
    first, again, other = (fit(small_logs(), seed=seed, holdout=0, **TINY).policy().model for seed in (1, 1, 2))
    assert all(map(np.array_equal, first.get_weights(), again.get_weights()))
    assert not np.array_equal(first.get_weights()[0], other.get_weights()[0])
    assert len(list(Path("runs").iterdir())) == 3


def test_the_reference_preset_and_its_trace(pendulum_files, pendulum):
    run = fit(pendulum_files[0], preset="reference", irresolution=10, steps=20, batch_size=50)
    shapes = [weights.shape for weights in run.policy().model.get_weights()[::2]]
    assert shapes == [(60, 512), (512, 256), (256, 2)]
    assert run.metrics.step.tolist() == [0, 10, 20]
    windows = pendulum.downsample(10)
    errors = run.policy().q_values(windows.observations)[np.arange(240), windows.actions] - windows.rewards
    last, scale = run.metrics.iloc[-1], 1 / np.abs(windows.rewards).max()
    assert (last.train_l1, last.train_l2_scaled) == pytest.approx(
        (np.abs(errors).mean(), np.mean((errors * scale) ** 2))
    )
    assert evaluate(run, plots=False, episodes=2)[0]["l1_scaled"] == pytest.approx(last.held_out_l1_scaled)


def test_l1_fits_the_median_of_the_return_to_go():
    logs = Memory.merge([episode([1.0, last], terminated=True) for last in (0, 2, 100)])
    policy = fit(logs, algo="regression", loss="l1", gamma=0.5, hidden=(16,), steps=1500).policy()
    assert policy.q_values([0, 1]).ravel() == pytest.approx([2, 2], abs=0.1)


def test_binned_actions_and_held_out_episodes_outlive_the_dataset():
    generate("Pendulum-v1", 10).save("logs.parquet")
    run = fit("logs.parquet", bins=3, **TINY)
    Path("logs.parquet").unlink()
    assert np.ravel(run.spec.actions.values).tolist() == [-2, 0, 2]
    assert evaluate(run, oracle=False, plots=False, episodes=2)[0]["rows"] == 200


def test_divergence_leaves_the_older_run_alone(cli, pendulum_files, quick_run):
    shutil.copytree(quick_run, "run")
    outcome = cli("fit", pendulum_files[0], "--lr", "1e30", "--steps", 40, "--hidden", "8,8", "--out", "run", "--force")
    assert (outcome.status, outcome.out) == (1, "")
    assert "diverged" in outcome.err
    assert list(Path().iterdir()) == [Path("run")]
    assert Run("run").config == quick_run.config


def test_a_late_divergence_keeps_the_last_good_weights(pendulum_files):
    from keras import ops

    def fails_once_values_are_low(values, next_values, batch):
        return ops.where(ops.mean(values) < -60, np.nan, batch.reward + batch.discount * next_values[:, 0])

    with pytest.raises(DivergenceError, match=r"diverged.*last good weights.*run-last-good"):
        fit(pendulum_files[0], operator=fails_once_values_are_low, hidden=(8,), steps=800, out="run")
    assert not Path("run").exists()
    with pytest.warns(ActionGapWarning, match="last good weights"):
        assert np.isfinite(evaluate("run-last-good", oracle=False, plots=False, episodes=2)[0]["l1"])


def test_ctrl_c_writes_nothing(cli, pendulum_files, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "run_phase", interrupted)
    outcome = cli("fit", pendulum_files[0], "--hidden", 4)
    assert outcome.status == 1
    assert "Interrupted" in outcome.err
    assert not list(Path().iterdir())


def test_the_only_training_set_is_the_default_and_several_are_listed(cli, lake):
    assert cli("fit", "--algo", "tabular", "--json").json["run"] == "runs/lake-tabular-k1"
    shutil.copy(lake[0], "datasets/pond_train.parquet")
    outcome = cli("fit")
    assert outcome.status == 2
    assert "lake_train.parquet, datasets/pond_train.parquet" in outcome.err


def test_force_replaces_a_run_and_nothing_else(cli, lake):
    arguments = ("fit", "--algo", "tabular", "--out")
    assert cli(*arguments, "run").status == 0
    assert "--force" in cli(*arguments, "run").err
    assert cli(*arguments, "run", "--gamma", 0.5, "--force").status == 0
    assert Run("run").config["gamma"] == 0.5
    assert "not a run folder" in cli(*arguments, "datasets", "--force").err
    assert lake[0].exists()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--irresolution 0", 2, "--irresolution"),
        ("--irresolution 3", 1, "exactly at 1, 2, 5, 10"),
        ("--irresolution auto", 2, "Only --algo pfqi"),
        ("--algo al --alpha 1", 2, "not including, 1"),
        ("--algo munchausen --alpha -0.5", 2, "--alpha"),
        ("--algo fqi --horizon 3", 2, "does not apply to --algo fqi"),
        ("--algo sarsa", 2, "one of fqi"),
        ("--hidden 8,x", 2, "--hidden"),
        ("--lr nan", 2, "--lr"),
        ("--bins 3", 1, "already discrete"),
        ("--gamma 1", 1, "unbounded"),
        ("--device gpu:7", 1, "gpu]'`. Choose auto or one of: /CPU:0"),
        ("--device cuda", 2, "--device"),
    ],
)
def test_bad_options(cli, pendulum_files, flags, status, message):
    outcome = cli("fit", pendulum_files[0], *flags.split())
    assert outcome.status == status
    assert message in outcome.err
    assert not list(Path().iterdir())


def test_a_downsampled_dataset_brings_its_own_gamma():
    coarse = episode([1.0] * 4, terminated=True).downsample(2, gamma=0.5)
    assert fit(coarse, algo="tabular").policy().q_values([0])[0, 0] == 1.875
    with pytest.raises(DataError, match=r"summed with gamma 0\.5"):
        fit(coarse, algo="tabular", gamma=0.9)
    with pytest.warns(ActionGapWarning, match="plain reward sums"):
        fit(episode([1.0] * 4, terminated=True).downsample(2), algo="tabular")


def newer_version(run):
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"format_version": 2}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (newer_version, "Upgrade"),
        (lambda run: (run / "config.json").write_text("{"), "damaged config.json"),
        (lambda run: (run / "config.json").unlink(), "not a run folder"),
        (lambda run: (run / "model.keras").write_bytes(b"PK"), "damaged model"),
    ],
)
def test_a_damaged_run(quick_run, spoil, message):
    spoil(shutil.copytree(quick_run, Path("run")))
    with pytest.raises(DataError, match=message):
        load_policy("run")
