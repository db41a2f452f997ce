"""A run tells nothing of the people in its logs, or of the machine that made it, and can still be evaluated."""

import json
import shutil
import socket
import warnings
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

import action_gap
from action_gap import ActionGapWarning, DataError, Memory, evaluate, fit

pytestmark = [pytest.mark.usefixtures("blank_plots"), pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")]
MARK, FIRST_ID = "zq7mark", 770_000_000
TABLE = {"algo": "tabular", "gamma": 0.5}


def texts_under(folder):
    """Each file's name and contents, decompressed."""
    for path in Path(folder).rglob("*"):
        yield str(path.relative_to(folder))
        if path.suffix == ".parquet":
            table = pq.read_table(path)
            yield f"{table.schema.metadata} {table.to_pydict()}"
        elif path.is_file() and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from (archive.read(name).replace(b"\0", b"").decode("latin-1") for name in archive.namelist())
        elif path.is_file():
            yield path.read_bytes().decode("latin-1")


def assert_private(folder):
    for text in texts_under(folder):
        assert not [secret for secret in (MARK, str(FIRST_ID)[:-2] + "0", Path.cwd().name) if secret in text]


@pytest.fixture
def logs():
    """Imported from a file with marks in its folders, its extras, their names and its ids."""
    rng, row = np.random.default_rng(0), np.arange(600)
    table = pd.DataFrame({"id": FIRST_ID + row // 3, "x": rng.integers(3, size=600), "a": rng.integers(2, size=600)})
    table = table.assign(r=table.a * (table.x - 0.5), p=0.5, worth_0=0.0, worth_1=table.x - 0.5)
    table = table.assign(**{"email": [f"{MARK}{n}@example.org" for n in row], MARK: FIRST_ID + row, "true_q_x": MARK})
    (folder := Path(f"{MARK}-home", f"{MARK}-client").resolve()).mkdir(parents=True)
    table.to_csv(folder / "log.csv", index=False, header=False)
    roles = {"obs": "x", "categorical": "x", "action": "a", "reward": "r", "episode": "id", "action_prob": "p"}
    action_gap.import_to_file(folder / "log.csv", folder / "raw.parquet", names=list(table), ends="terminated", **roles)
    frame = pd.read_parquet(folder / "raw.parquet")
    frame["episode"] += FIRST_ID
    frame.attrs["actiongap"] |= {"behaviour": {"run": str(folder)}, "notes": [MARK], "reducers": {MARK: "last"}}
    frame.to_parquet(folder / "log.parquet")
    return folder / "log.parquet"


@pytest.mark.parametrize("job", ["file", "memory", "named file", "named memory", "gaps"])
def test_no_file_of_a_run_has_a_mark_and_it_scores_as_before(logs, job):
    _, held_out = Memory.load(logs).split(0.1)
    held_out.save(named := logs.with_name("later.parquet"))
    if job == "gaps":
        action_gap.gaps(logs, members=2, workers=1, holdout=0.1, out="run", **TABLE)
    else:
        given = {"named file": named, "named memory": held_out}.get(job)
        fit(Memory.load(logs) if job == "memory" else logs, eval_dataset=given, out="run", **TABLE)
    (found,), (expected,) = evaluate("run"), evaluate("run", dataset=held_out, plots=False)
    assert_private("run")
    assert found["l1"] is not None
    assert [found[key] for key in ("l1", "behaviour_return")] == [expected[key] for key in ("l1", "behaviour_return")]
    if job != "named file":
        assert list(Memory.load("run/held_out.parquet").extras) == ["action_prob"]


def test_the_users_columns_and_ids_are_read_from_the_dataset_wherever_it_can_be_found(logs, monkeypatch):
    def scored(run):
        (found,) = evaluate(run, truth="worth_*", residuals="errors.csv", force=True, plots=False)
        return found["agreement"], found["truth_states"], set(pd.read_csv("errors.csv").episode)

    expected = 1, 60, set(Memory.load(logs).split(0.1)[1].episode_ids)
    fit(logs, out="runs/first", **TABLE)
    shutil.copytree("runs/first", "far/far/away/run")
    assert scored("far/far/away/run") == expected
    # Another user has none of this cache.
    monkeypatch.setenv("ACTIONGAP_CACHE", "other-cache")
    for folder in ("runs", f"{MARK}-home"):
        shutil.move(folder, Path("theirs", folder))
    assert scored("theirs/runs/first") == expected
    assert evaluate("far/far/away/run", plots=False)[0]["l1"] is not None
    with pytest.warns(ActionGapWarning, match="log.parquet, is gone"), pytest.raises(DataError, match="`dataset"):
        scored("far/far/away/run")
    shutil.move(next(Path("theirs").rglob("log.parquet")), "log.parquet")
    assert scored("far/far/away/run") == expected


def test_a_named_held_out_set_is_found_after_the_run_alone_has_moved(logs):
    fit(logs, eval_dataset=logs.with_name("raw.parquet"), out="run", **TABLE)
    shutil.move("run", "far/far/away/run")
    assert Path(evaluate("far/far/away/run", plots=False)[0]["dataset"]).resolve() == logs.with_name("raw.parquet")


def test_a_released_runs_paths_are_followed(logs):
    run = fit(logs, eval_dataset=logs.with_name("raw.parquet"), out="run", **TABLE)
    shutil.move(logs.with_name("raw.parquet"), Path("[odd]").mkdir() or "[odd]/raw.parquet")
    for path, way in ((str(Path("[odd]/raw.parquet").resolve()), "../gone.parquet"), ("/gone", "../[odd]/raw.parquet")):
        held_out = run.config["held_out"] | {"path": path, "relative_path": way}
        Path("run/config.json").write_text(json.dumps(run.config | {"held_out": held_out}))
        assert evaluate("run", plots=False)[0]["dataset"] == "[odd]/raw.parquet"


def lake_from(map_file):
    return FrozenLakeEnv(desc=Path(map_file).read_text().split())


def test_paths_among_an_environments_settings_work_here_and_are_not_passed_on(monkeypatch):
    monkeypatch.setitem(gym.registry, "Map-v0", gym.envs.registration.EnvSpec("Map-v0", lake_from, max_episode_steps=9))
    Path(MARK).write_text("SF FG")
    settings = {"map_file": str(Path(MARK).resolve())}
    fit(action_gap.generate("Map-v0", 20, env_kwargs=settings, counterfactual=()), out="fitted", **TABLE)
    with warnings.catch_warnings(action="error", category=ActionGapWarning):
        warnings.filterwarnings("ignore", "fitted: ")
        assert evaluate("fitted", episodes=20, plots=False)[0]["return_mean"] > 0
    assert_private("fitted")

    monkeypatch.setattr(socket, "gethostname", lambda: MARK)
    options = {"steps": 8, "warmup": 4, "batch_size": 2, "hidden": [2], "eval_episodes": 0, "tensorboard": True}
    run = action_gap.train("dqn", "Map-v0", env_kwargs=settings, record=f"{MARK}-logs/lived.parquet", **options)
    assert run.summary["record"] == f"{MARK}-logs/lived.parquet"
    assert_private(run.path)

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("episodes")
    assert [event.value for event in events] == run.metrics.episodes.tolist()
