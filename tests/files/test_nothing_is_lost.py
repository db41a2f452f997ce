"""Any command, aimed at anything in a crowded folder by any spelling, loses no input and nobody else's file."""

import os
import shutil
import stat
import sys
import tempfile
from contextlib import chdir
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from builders import PROJECT
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import action_gap
from action_gap.files.ownership import LIST

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it makes symbolic links and a named pipe")

STUDY = '[eval]\nepisodes = 2\noracle = false\n[[grid]]\ndataset = "d_train.parquet"\nalgo = "tabular"\n'
DATASETS = ["d_train.parquet", "run/data.parquet", "run/held_out.parquet", "shards.parquet", "linked", "alias.parquet"]
RUNS = ["run", "old", "run/nested"]
ROLES = "--obs s --action a --reward r --episode e"
# A command's words, what its inputs A and B may be, and the folders that it could replace.
COMMANDS = {
    "import": (f"import A OUT {ROLES}", ["log.csv", "theirs.parquet", "spark.parquet"], [], ["shards.parquet"]),
    "import-ours": ("import A OUT", ["minari-v0", "minari-v0/data/metadata.json", *DATASETS], [], ["shards.parquet"]),
    "downsample": ("downsample A OUT --irresolution 1", DATASETS, [], ["shards.parquet"]),
    "merge": ("merge A B OUT", DATASETS, DATASETS, ["shards.parquet"]),
    "split": ("split A OUT other.parquet --fraction 0.5", DATASETS, [], ["shards.parquet"]),
    "csv": ("export A OUT --format csv", DATASETS, [], ["minari-v0"]),
    "minari": ("export A OUT --format minari", [*DATASETS, "minari-v0/d.parquet"], [], ["minari-v0", "their-v0"]),
    "gen-dataset": (
        "gen-dataset FrozenLake-v1 --episodes 2 --eval-episodes 1 --name d --out OUT",
        [],
        [],
        [".", "docs"],
    ),
    "info": ("info A --plot OUT", DATASETS, [], ["run/plots/mine.png"]),
    "fit": ("fit A --algo tabular --out OUT", DATASETS, [], RUNS),
    "fit-held-out": ("fit A --eval-dataset B --algo tabular --out OUT", DATASETS, DATASETS, RUNS),
    "oracle": ("oracle FrozenLake-v1 --out OUT", [], [], RUNS),
    "predict": ("predict A B OUT", RUNS, DATASETS, ["run/metrics.csv"]),
    "eval": ("eval A --no-plots --oracle none --episodes 1 --residuals OUT", RUNS, [], ["d_eval.parquet"]),
    "export-policy": ("export-policy A OUT", ["model/network"], [], ["their-model"]),
    "report": ("report A --out OUT", ["study", "study/report/results.parquet"], [], ["study/report", "docs"]),
    "sweep": ("sweep A --workers 1 --out OUT", ["study.toml"], [], ["study", "docs"]),
}
MAY_REPLACE_ITS_DATASET = ("import-ours", "downsample", "merge", "split")
# What is read without being named.
IMPLIED = {("fit", "d_train.parquet"): "d_eval.parquet", ("eval", "old"): "d_eval.parquet"}
IMPLIED["import-ours", "minari-v0/data/metadata.json"] = "minari-v0/data"
SPELLINGS = ["{}", "./{}", "{}/", "{}/.", "gone/../{}", "{}/gone/..", "here/{}", "inward/../../{}", "ROOT/{}", "~/{}"]


def entries(root):
    """Each file's content and permissions, each link's target, and each pipe, by path."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            if not stat.S_ISDIR(mode):
                found[path] = mode, path.read_bytes() if stat.S_ISREG(mode) else path.is_symlink() and path.readlink()
    return found


@cache
def places_in(root):
    places = {place for path in entries(root) for place in (path, *path.parents) if root in place.parents}
    return sorted(str(place.relative_to(root)) for place in places)


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """The folder, and the files in it that came with a folder output of ours, by that folder."""
    root = tmp_path_factory.mktemp("crowd")
    with chdir(root), pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: Path(path).touch())
        train, _ = action_gap.generate_dataset("FrozenLake-v1", out=".", name="d", episodes=12, eval_episodes=4)
        memory = action_gap.Memory.load(train)
        for number, part in enumerate(memory.split(0.5)):
            part.save(f"shards.parquet/part-{number:010}.parquet")
        Path("study.toml").write_text(STUDY)
        action_gap.sweep("study.toml", out="study")
        action_gap.report("study")
        action_gap.export_dataset(memory, "minari-v0", format="minari")
        action_gap.fit(memory, algo="tabular", out="run")
        action_gap.fit(train, algo="tabular", out="old")
        Path("old", LIST).unlink()  # as a copy that left out hidden files would
        shutil.copytree(PROJECT / "tests/project/stored/v1/dqn", "model/network")
        own = {name: list(entries(name)) for name in ("shards.parquet", "study/report", "minari-v0", "run", "old")}
        action_gap.fit(memory, algo="tabular", out="run/nested")
        own |= {name: list(entries(name)) for name in ("run/nested", "model/network")}
        own |= {str(cell): list(entries(cell)) for cell in Path("study/runs").iterdir() if cell.is_dir()}
        own["study"] = [Path("study/results.parquet"), Path("study/.lock")]
        own["."] = [Path("d_train.parquet"), Path("d_eval.parquet")]

        log = pd.DataFrame({"e": [0, 0, 1, 1], "s": [0.5, 1.5, 2.5, 0.1], "a": [0, 1, 0, 1], "r": [1.0, 0, 2, 3]})
        log.to_csv("log.csv", index=False)
        for name in ("run/plots", "docs/cells", "spark.parquet", "their-v0/data", "their-model", "linked", "empty"):
            Path(name).mkdir(parents=True, exist_ok=True)
        for name in ("theirs", "spark.parquet/part-0000000000", "docs/results", "docs/d_eval", "old/held_out"):
            log.to_parquet(f"{name}.parquet")
        notes = "run/notes.txt run/plots/mine.png run/model.keras old/model.keras docs/report.html docs/config.json "
        notes += "docs/provenance.json their-v0/data/metadata.json their-model/saved_model.pb study/report/mine.png"
        for name in notes.split():
            Path(name).write_text(f'{{"note": "{name}"}}')
        for name in ("run/data.parquet", "minari-v0/d.parquet"):
            memory.save(name)
        shutil.copy("study/results.parquet", "study/report")
        links = {"here": ".", "inward": "run/plots", "alias.parquet": "run/data.parquet", "loop.csv": "loop.csv"}
        links |= {"linked/0.parquet": "../shards.parquet/part-0000000000.parquet", "run/docs": "../docs"}
        for name, target in links.items():
            Path(name).symlink_to(target)
        for name in (
            "log.csv",
            "run/config.json",
            "run/plots/mine.png",
            "d_eval.parquet",
            "minari-v0/data/metadata.json",
        ):
            Path(name).chmod(0o640)
    return root, own


@st.composite
def cases(draw, command, everywhere):
    _, firsts, seconds, likely = COMMANDS[command]
    inputs = [draw(st.sampled_from(choices)) for choices in (firsts, seconds) if choices]
    near = [place for place in everywhere for one in inputs if Path(place).is_relative_to(one)]
    around = [str(place) for one in inputs for place in (one, *Path(one).parents)]
    out = draw(st.one_of([st.sampled_from(places) for places in (around, likely, near, everywhere) if places]))
    spelt = [draw(st.sampled_from(["{}", "here/{}", "ROOT/{}"])).format(one) for one in inputs]
    return inputs, spelt, draw(st.sampled_from(SPELLINGS)).format(out), draw(st.sampled_from([True] * 4 + [False]))


@pytest.mark.ci
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("command", COMMANDS)
@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_only_the_named_output_changes_and_only_what_is_ours_in_it(cli, crowd, monkeypatch, command, data):
    template, own = crowd
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: Path(path).touch())
    everywhere = [*places_in(template), "pipe.csv", "twin.parquet", "empty"]
    inputs, spelt, out, force = data.draw(cases(command, [*everywhere, "new.parquet", "shards.parquet/new.parquet"]))

    # Three levels down, so that no spelling can lead out of the temporary folder.
    with tempfile.TemporaryDirectory(dir=".") as outer:
        root = shutil.copytree(template, Path(outer, "a", "b").resolve(), symlinks=True)
        os.mkfifo(root / "pipe.csv")
        (root / "twin.parquet").hardlink_to(root / "run/data.parquet")
        monkeypatch.setenv("HOME", str(root))
        named = dict(zip(("A", "B"), spelt, strict=False)) | {"OUT": out}
        words = [named.get(word, word).replace("ROOT", str(root)) for word in COMMANDS[command][0].split()]
        before = entries(root.parent)
        with chdir(root):
            target = Path(os.path.realpath(out.replace("ROOT", str(root))))
            named_inputs, read = files_read(command, inputs, own, before)
            outcome = cli(*words, *["--force"] * (force and command != "sweep"))
        after = entries(root.parent)

    assert "Unexpected" not in outcome.err
    if "The fit is not lost" in outcome.err:  # a refusal that comes after the work saves it in a new folder
        saved = target.with_name(f"{target.name}-new")
        assert saved / "values.npz" in after and not any(path.is_relative_to(saved) for path in before)
        after = {path: entry for path, entry in after.items() if not path.is_relative_to(saved)}
    if outcome.status != 0:
        assert after == before, outcome.err
    replaceable = {root / path for folder, paths in own.items() if root / folder == target for path in paths}
    replaceable |= {target} if target in before and stat.S_ISREG(before[target][0]) else set()
    if not (command in MAY_REPLACE_ITS_DATASET and target in named_inputs):
        replaceable -= read
    changed = {path for path in before if after.get(path) != before[path]}
    assert changed <= (replaceable if force or command == "sweep" else set())
    assert all(after[path][0] == before[path][0] for path in changed if path in after)
    assert all(path.is_relative_to(target) or path.name == "other.parquet" for path in after.keys() - before.keys())


def files_read(command, inputs, own, present):
    """The resolved inputs, and every file that they consist of."""
    inputs = [*inputs, *(IMPLIED[command, one] for one in inputs if (command, one) in IMPLIED)]
    named = {Path(one).resolve() for one in inputs}
    files = set(named)
    for one in inputs:
        inside = [path for path in present if path.is_relative_to(Path(one).resolve())]
        parts = own[one] if one in RUNS else [Path(one, "results.parquet")] if one == "study" else inside
        files |= {path.resolve() for path in parts}
    return named, files


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit d_train.parquet --algo tabular --out nope/..", "holds the input"),
        ("oracle FrozenLake-v1 --out nope/.. --force", "not a run folder"),
        (f"import log.csv log.csv {ROLES} --force", "is also the input"),
        ("predict run d_train.parquet d_train.parquet --force", "is also the input"),
        ("eval old --residuals d_eval.parquet --force", "is also the input"),
        ("report study --out docs --force", "not a report"),
        ("fit run/data.parquet --algo tabular --out run --force", "holds the input"),
        ("fit run/held_out.parquet --algo tabular --out run --force --resume", "holds the input"),
        ("export d_train.parquet their-v0 --format minari --force", "not a Minari export"),
        ("export-policy model/network their-model --force", "not a SavedModel"),
        ("downsample d_train.parquet spark.parquet --irresolution 1 --force", "part-0000000000.parquet"),
        ("sweep study.toml --out docs", "not a study's results"),
    ],
)
def test_the_likeliest_mistakes_are_refused_with_the_reason(cli, crowd, line, message):
    root = shutil.copytree(crowd[0], Path("copy").resolve(), symlinks=True)
    before = entries(root)
    with chdir(root):
        assert message in cli(*line.split()).err
    assert entries(root) == before
