"""A run's JSON is checked once, when it is read."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from builders import PROJECT, small_logs

from action_gap import DataError, Run, load_policy
from action_gap.runs.folder import record_of

OTHER_TYPES = [None, [], [1], {}, {"a": 1}, "text", 1.5, True]


@pytest.fixture
def run():
    return shutil.copytree(PROJECT / "tests/project/stored/v1/table", Path("run"))


def rewrite(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("options", [], "options"),
        ("options", {"mixed": 1}, "options.mixed"),
        ("warnings", None, "warnings"),
        ("warnings", [1], "warnings.0"),
        ("kind", ["table"], "kind"),
        ("gamma", 7, "gamma"),
        ("objective", {"operator": "bellman", "gamma": 0.9, "alpha": []}, "objective.alpha"),
        ("held_out", {}, "held_out.path"),
        ("format_version", None, "format_version"),
    ],
)
def test_a_wrong_type_is_named(run, key, value, named):
    rewrite(run / "config.json", lambda config: config | {key: value})
    with pytest.raises(DataError, match=rf"damaged config.json \({named}"):
        Run(run)


def test_no_type_of_any_key_fails_in_another_way(run):
    config = json.loads((run / "config.json").read_text())
    refused = 0
    for spoilt in [*OTHER_TYPES, *(config | {key: value} for key in config for value in OTHER_TYPES)]:
        (run / "config.json").write_text(json.dumps(spoilt))
        try:
            load_policy(run)
        except DataError:
            refused += 1
    assert refused > 5 * len(config)


@pytest.mark.parametrize("name", ["config.json", "provenance.json"])
def test_a_file_cut_short(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:100])
    with pytest.raises(DataError, match=f"damaged {name}"):
        Run(run).summary  # noqa: B018


def test_a_summary_of_the_wrong_type(run):
    rewrite(run / "provenance.json", lambda provenance: provenance | {"summary": []})
    with pytest.raises(DataError, match=r"damaged provenance.json \(summary"):
        Run(run).summary  # noqa: B018


def test_a_config_may_lack_defaulted_fields_and_have_unknown_ones(run):
    optional = ("options", "details", "warnings", "finished", "held_out", "env_kwargs")
    expected = load_policy(run).q_values([0])
    rewrite(run / "config.json", lambda config: {key: config[key] for key in config if key not in optional} | {"x": 1})
    assert (load_policy(run).q_values([0]) == expected).all()


def test_an_older_fit_reads_as_it_was_written():
    run = Run(PROJECT / "tests/project/stored/v1/soft-hot")
    assert run.summary["learner"] == "regression"
    read = record_of(run).objective.to_json()
    assert json.dumps({key: read[key] for key in run.config["objective"]}) == json.dumps(run.config["objective"])


@pytest.mark.parametrize("kind", ["planted", "planted:Policy", "planted.Policy"])
def test_a_kind_is_never_imported(run, kind, monkeypatch):
    Path("planted.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    rewrite(run / "config.json", lambda config: config | {"kind": kind})
    with pytest.raises(DataError, match="is not installed"):
        load_policy(run)
    assert not Path("imported").exists()


@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
@pytest.mark.parametrize("lost", ["values.npz", "provenance.json"])
def test_a_run_that_lost_its_files_is_not_called_finished(cli, lost):
    small_logs().save("logs.parquet")
    command = ["fit", "logs.parquet", "--algo", "tabular", "--out", "run", "--resume"]
    expected = load_policy(cli(*command, "--json").json["run"]).q_values(range(4))
    Path("run", lost).write_text("")
    outcome = cli(*command)
    assert outcome.status == 1
    assert "nothing to resume" in outcome.err
    assert "starts again" in cli(*command, "--force").err
    assert (load_policy("run").q_values(range(4)) == expected).all()
    assert Run("run").summary["learner"] == "tabular"


def test_a_module_that_a_keras_file_names_is_never_imported(monkeypatch):
    Path("planted.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    stored = PROJECT / "tests/project/stored/v1/dau"
    shutil.copytree(stored, "run")
    with zipfile.ZipFile(stored / "model.keras") as whole, zipfile.ZipFile("run/model.keras", "w") as spoilt:
        named = {"module": "planted", "class_name": "Model", "registered_name": "Model"}
        spoilt.writestr("config.json", json.dumps(json.loads(whole.read("config.json")) | named))
        for name in set(whole.namelist()) - {"config.json"}:
            spoilt.writestr(name, whole.read(name))
    with pytest.raises(DataError, match="Keras does not know"):
        load_policy("run")
    assert not Path("imported").exists()
