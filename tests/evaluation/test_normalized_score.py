"""Reference returns, from where they are given to the score."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import action_gap as ag
from action_gap.errors import ActionGapWarning, UsageError

pytestmark = pytest.mark.filterwarnings("ignore:.*This is the data that it was fitted to")
LAKE = {"desc": ["SG"], "is_slippery": False}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def logs(references=None):
    return ag.generate("FrozenLake-v1", 10, env_kwargs=LAKE, reference_returns=references)


def test_the_score_follows_the_run_or_a_named_dataset():
    scored, plain = (ag.fit(logs(pair), algo="tabular") for pair in ((-1, 7), None))
    first, second = ag.evaluate([scored, plain], episodes=2, plots=False)
    assert (first["return_mean"], first["normalized_score"], second["normalized_score"]) == (1, 25, None)
    assert ag.evaluate(scored, dataset=logs((0, 2)), episodes=2, plots=False)[0]["normalized_score"] == 50


def test_references_survive_each_change_of_a_dataset():
    memory = logs((-1, 7))
    memory.save("log.parquet")
    changed = [*memory.split(0.5), memory.downsample(1), ag.Memory.merge([memory, memory])]
    assert {each.metadata.reference_returns for each in (*changed, ag.Memory.load("log.parquet"))} == {(-1, 7)}
    with pytest.warns(ActionGapWarning, match="different reference returns"):
        assert ag.Memory.merge([memory, logs((0, 7))]).metadata.reference_returns is None


def test_references_may_be_given_to_an_import():
    table = pd.DataFrame({"x": [0.5, 1.5, 2.5], "a": [0, 1, 0], "r": [1.0, 0.0, 2.0]})
    roles = {"obs": "x", "action": "a", "reward": "r", "horizon": 1}
    assert ag.import_dataset(table, **roles, reference_returns=[0, 2]).metadata.reference_returns == (0, 2)
    with pytest.raises(UsageError, match="two rising numbers"):
        ag.import_dataset(table, **roles, reference_returns=(2, 2))


def test_minari_gets_and_gives_references_and_says_how_to_play():
    import minari

    ag.export_dataset(logs((-1, 7)), "lake-v0", format="minari")
    assert minari.get_normalized_score(minari.MinariDataset(Path("lake-v0/data")), 1.0) == 0.25
    stored = json.loads((file := Path("lake-v0/data/metadata.json")).read_text())
    stored = {key: value for key, value in stored.items() if key != "actiongap"} | {"ref_max_score": 3}
    spec = {"id": "FrozenLake-v1", "entry_point": "gymnasium.envs.toy_text:FrozenLakeEnv", "kwargs": LAKE}
    file.write_text(json.dumps(stored | {"env_spec": json.dumps(spec), "requirements": ["a>=1", "--index-url=b"]}))

    run = ag.fit(ag.import_dataset("lake-v0"), algo="tabular", out="run")
    (unplayed,) = ag.evaluate(run, plots=False)
    _, install, _, command, _ = next(note for note in unplayed["notes"] if "FrozenLake" in note).split("`")
    assert unplayed["normalized_score"] is None and install == "pip install 'a>=1'"
    *_, env, _, kwargs = shlex.split(command)
    assert ag.evaluate(run, env=env, env_kwargs=json.loads(kwargs), plots=False)[0]["normalized_score"] == 50
