"""Learners and kinds of policy that are not ours: registered by a call, or installed as a package."""

import importlib
import json
import pickle
import sys
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from builders import code_blocks, doc_commands, episode, small_logs

import action_gap
from action_gap import DataError, FitConfig, Fitted, Learner, Memory, Objective, UsageError
from action_gap.evaluation.references.choosing import REFERENCES
from action_gap.offline import LEARNERS
from action_gap.options import COUNT, option, several
from action_gap.runs.storage import POLICY_KINDS
from action_gap.tabular import max_q_iteration
from action_gap.tabular.table import TablePolicy

PAGE = "docs/extending.md"
MODULE, PROGRAM = code_blocks(PAGE, "python")[:2]
REGISTRIES = (LEARNERS, POLICY_KINDS, REFERENCES)


def forget_registrations():
    for registry in REGISTRIES:
        registry.registered.clear()
        vars(registry).pop("_installed", None)


@pytest.fixture(autouse=True)
def install(tmp_path, monkeypatch):
    """Lay a package out as pip does."""
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)
    modules = []

    def call(module, source, entry_points):
        (site / f"{module}.py").write_text(source)
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\n")
        groups = (
            "\n".join([f"[{group}]", *(f"{name} = {target}" for name, target in names.items())])
            for group, names in entry_points.items()
        )
        (info / "entry_points.txt").write_text("\n".join(groups))
        modules.append(module)
        importlib.invalidate_caches()
        forget_registrations()

    yield call
    forget_registrations()
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def ridge(install):
    """The docs' package, and the dataset that its program writes."""
    install("ridge_gaps", MODULE, tomllib.loads(*code_blocks(PAGE, "toml"))["project"]["entry-points"])
    exec(PROGRAM, {})
    forget_registrations()
    return sys.modules["ridge_gaps"]


def exact(config, memory, train):
    return Fitted(max_q_iteration(memory, config.gamma), Objective(operator="bellman", gamma=config.gamma))


def test_the_docs_package_works_in_every_command(capsys, ridge, cli):
    assert len(MODULE.splitlines()) < 60
    assert capsys.readouterr().out == "[[4. 5.]]\n"
    fitted, (judged,), predicted = (cli(*command, "--json").json for command in doc_commands(PAGE))
    assert fitted["learner"] == "ridge"
    assert action_gap.Run(fitted["run"]).config["options"]["rounds"] == 100
    assert judged["agreement"] > 0.97
    assert judged["gap_error"] < 0.05
    assert predicted["rows"] == 4000
    assert "For ridge: --rounds N Rounds of max-Q" in " ".join(cli("fit", "--help").out.split())
    assert "--rounds must be a whole number" in cli("fit", "bets.parquet", "--algo=ridge", "--rounds", "0").err


@pytest.mark.slow
def test_installed_and_registered_learners_reach_two_workers(ridge):
    @action_gap.register_policy
    class Scaled(ridge.LinearPolicy):
        kind = "scaled"

    @dataclass(frozen=True, kw_only=True)
    class Config(FitConfig):
        factors: tuple = option((1,), several(COUNT, 4), "Divide the values by each.")

    def scaled(config, memory, train):
        fitted = train.fit("ridge", memory)
        return Fitted(Scaled(memory.spec, 1, fitted.policy.weights / np.prod(config.factors)), fitted.objective)

    action_gap.register_learner("scaled", Learner(scaled, Config))
    grid = '[[grid]]\ndataset = "bets.parquet"\ngamma = 0.9\n'
    study = (
        f'[eval]\ntruth = "betting"\n{grid}algo = "ridge"\nrounds = [1, 50]\n{grid}algo = "scaled"\nfactors = [1, 3]'
    )
    Path("study.toml").write_text(study)
    table = action_gap.sweep("study.toml", workers=2)
    assert table["error"].dropna().tolist() == []
    assert table["gap_error"].tolist() == pytest.approx([0, 0, 2 / 3], abs=0.1)


def test_a_broken_package_stops_only_itself(install, cli):
    install(
        "broken", "raise SystemExit('no licence')", {"actiongap.learners": {"bad": "broken:X", "tabular": "broken:X"}}
    )
    small_logs().save("logs.parquet")
    outcome = cli("fit", "logs.parquet", "--algo", "tabular", "--holdout", "0")
    assert (outcome.status, outcome.err) == (0, "")
    outcome = cli("fit", "--help")
    assert outcome.status == 0
    assert "The learner bad of the package broken does not load (SystemExit: no licence)" in outcome.err
    outcome = cli("fit", "logs.parquet", "--algo", "bad")
    assert outcome.status == 1
    assert "Repair or uninstall" in outcome.err


def test_an_option_may_share_a_name_with_a_built_in_one(cli):
    @dataclass(frozen=True, kw_only=True)
    class Config(FitConfig):
        hidden: int = option(1, COUNT, "A number, where ours is a list.")

    def noting(config, memory, train):
        return replace(exact(config, memory, train), details={"got": np.int32(config.hidden), "steps": "all"})

    action_gap.register_learner("noting", Learner(noting, Config))
    small_logs().save("logs.parquet")
    summary = cli("fit", "logs.parquet", "--hidden", "7", "--algo", "noting", "--holdout", "0", "--json").json
    assert (summary["got"], summary["steps"]) == (7, 0)


def test_mistakes_in_registering_are_named():
    class Undecorated(FitConfig):
        rounds: int = option(1, COUNT, "Rounds.")

    @dataclass(frozen=True, kw_only=True)
    class Clashing(FitConfig):
        out: int = 1

    for mistake, message in [
        (lambda: action_gap.register_learner("fqi", Learner(exact)), "built-in"),
        (lambda: action_gap.register_learner("../Mine", Learner(exact)), "small letters"),
        (lambda: action_gap.register_learner("mine", exact), "must be an action_gap.Learner"),
        (lambda: action_gap.register_learner("mine", Learner(exact, Clashing)), "option named out"),
        (lambda: Learner(exact, Undecorated), "@dataclass"),
        (lambda: Learner(exact, actions="discrete"), "tuple"),
        (lambda: action_gap.register_policy(type("Kindless", (action_gap.Policy,), {})), "kind"),
        (lambda: action_gap.register_policy(type("Unsaved", (action_gap.Policy,), {"kind": "a"})), "must have save"),
    ]:
        with pytest.raises(UsageError, match=message):
            mistake()


def test_a_subclass_is_not_stored_as_its_parent():
    class Contrary(TablePolicy):
        def decide(self, features):
            return 1 - super().decide(features)

    def contrary(config, memory, train):
        return Fitted(Contrary(memory.spec, np.zeros((1, 1)), np.array([[1.0, 0.0]]), 1))

    action_gap.register_learner("contrary", Learner(contrary))
    assert action_gap.learn(small_logs(), algo="contrary").act([0]) == [1]
    with pytest.raises(UsageError, match="Contrary cannot be stored"):
        action_gap.fit(small_logs(), algo="contrary", out="run")
    assert not Path("run").exists()


@pytest.mark.ci
@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
@pytest.mark.usefixtures("blank_plots")
def test_learn_gives_the_policy_of_fit_and_touches_no_file():
    options = {"algo": "al", "steps": 4, "hidden": (4,), "gamma": 0.5, "holdout": 0}
    before = list(Path().rglob("*"))
    policy = action_gap.learn(small_logs(), **options)
    assert list(Path().rglob("*")) == before
    stored = action_gap.fit(small_logs(), **options).policy()
    np.testing.assert_array_equal(policy.q_values(range(4)), stored.q_values(range(4)))
    assert policy.record.objective == stored.record.objective
    with pytest.raises(UsageError, match="takes a Memory"):
        action_gap.learn("logs.parquet")


def test_unsuitable_data_is_refused_with_the_learners_that_suit_it(pendulum):
    action_gap.register_learner("plain", Learner(exact))
    uneven = Memory.from_pandas(episode([1.0] * 3).to_pandas().assign(duration=[1, 2, 1]))
    continuous = episode([1.0] * 3, actions=np.array([0.5, 0.25, 0.75]))
    for data, algo, message in [
        (uneven, "plain", r"1 rows inside episodes do not last 1 steps\. Use `algo='fqi'`, or one of regression"),
        (pendulum, "tabular", r"not whole numbers\. Use `algo='fqi'`, .*plain"),
        (continuous, "fqi", r"`bins=N`\. Use `algo='model'`, or one of .*bc, cql, td3bc, iql"),
    ]:
        with pytest.raises(DataError, match=message) as refusal:
            action_gap.learn(data, algo=algo)
        assert algo not in str(refusal.value).split("Use")[1]


def test_a_learner_that_is_named_oracle_is_not_taken_for_one():
    action_gap.register_learner("oracle", LEARNERS["tabular"])
    run = action_gap.fit(action_gap.generate("FrozenLake-v1", 10), algo="oracle", min_support=0, out="run")
    with pytest.raises(DataError, match="is not an oracle"):
        action_gap.evaluate(run, oracle=run, episodes=1)


def test_a_learner_may_hand_back_another_learners_policy(cli):
    action_gap.register_learner("chooser", Learner(lambda _, rows, train: train.fit("tabular", rows), repeats=True))
    episode([1.0] * 4, terminated=True).save("logs.parquet")
    outcome = cli("fit", "logs.parquet", "--algo", "chooser", "--irresolution", "2", "--gamma", "0.5", "--out", "run")
    assert outcome.out.startswith("Fitted tabular, chosen by chooser, at irresolution 2")
    config = json.loads(Path("run/config.json").read_text())
    assert (config["algo"], config["learner"], config["kind"]) == ("chooser", "tabular", "table")
    assert action_gap.load_policy("run").q_values([0, 1])[:, 0].tolist() == [1.875, -np.inf]


def test_the_conformance_check_finds_each_fault():
    @action_gap.register_policy
    class Careless(TablePolicy):
        kind = "careless"

        def save(self, folder):
            np.savez(folder / "values.npz", states=self.states, values=self.values.round())
            (folder / "extra.bin").write_bytes(pickle.dumps(1))

    def making(values):
        def fit(config, memory, train):
            policy = Careless(memory.spec, np.arange(5)[:, None], values(), config.irresolution)
            objective = Objective(operator="bellman", gamma=config.gamma)
            return Fitted(policy, objective if np.isfinite(policy.values).all() else None)

        return fit

    rng = np.random.default_rng(0)
    for values, faults in [
        (lambda: np.full((5, 2), 0.5), ["loaded differs", "extra.bin is a pickle", "durations=True", "masks=True"]),
        (lambda: rng.random((5, 2)), ["same seed"]),
        (lambda: np.full((5, 2), np.nan), ["finite or -inf"]),
    ]:
        action_gap.register_learner("careless", Learner(making(values), durations=True, masks=True))
        with pytest.raises(UsageError, match="(?s)" + ".*".join(faults)):
            action_gap.check_learner("careless")
    action_gap.check_learner("tabular")
