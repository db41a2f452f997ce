"""With parts and pieces made tiny, work that streams must give what work in memory does."""

import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import DataError, Dataset, Memory, check_dataset, export_dataset, import_dataset, import_to_file
from action_gap.data import dataset, parquet
from action_gap.data.formats import limits
from action_gap.data.formats.tables import delimited

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")


@pytest.fixture
def shrink(monkeypatch):
    def call():
        monkeypatch.setattr(dataset, "PART_CELLS", 3000)
        monkeypatch.setattr(parquet, "ROW_GROUP", 150)
        monkeypatch.setattr(limits, "PIECE_BYTES", 4000)
        monkeypatch.setattr(delimited, "_ROWS_AT_ONCE", 50)

    return call


@pytest.fixture
def stored(pendulum, shrink):
    """A filtered frame, saved by pandas in row groups that cut through episodes."""
    frame = pendulum.to_pandas().drop(index=[700, 2001]).assign(note=lambda rows: rows.step.where(rows.episode < 9))
    frame.to_parquet("log.parquet", row_group_size=130)
    shrink()
    assert len(list(Dataset("log.parquet").parts())) > 5
    return Memory.load("log.parquet")


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.to_pandas(), second.to_pandas(), check_like=True)


def test_info_downsampling_and_predictions(stored):
    big = Dataset("log.parquet")
    assert big.info() == stored.info() | {"mean_return": pytest.approx(stored.info()["mean_return"])}
    assert_same(Memory.load(big.downsample("coarse.parquet", 5, gamma=0.9)), stored.downsample(5, gamma=0.9))
    with pytest.raises(DataError) as whole:
        stored.downsample(3)
    with pytest.raises(DataError) as streamed:
        big.downsample("mixed.parquet", 3)
    assert str(streamed.value) == str(whole.value)
    assert not Path("mixed.parquet").exists()
    run = action_gap.oracle("pendulum", grid=16)
    for name, read in (("values.parquet", pd.read_parquet), ("values.csv", pd.read_csv)):
        action_gap.write_predictions(run, big, name)
        pd.testing.assert_frame_equal(read(name), action_gap.predict(run, stored))


def test_one_episode_is_read_without_the_rest(stored):
    expected, data = stored.select(stored.episode_ids == 11), bytearray(Path("log.parquet").read_bytes())
    data[4:20_000] = bytes(19_996)
    Path("log.parquet").write_bytes(data)
    assert_same(Dataset("log.parquet").episode(11), expected)
    with pytest.raises(DataError, match="damaged"):
        Dataset("log.parquet").info()
    with pytest.raises(DataError, match="no episode 12"):
        Dataset("log.parquet").episode(12)


def test_a_shuffled_file_is_read_whole(stored):
    stored.to_pandas().sample(frac=1, random_state=0).to_parquet("shuffled.parquet", row_group_size=130)
    with pytest.warns(UserWarning, match="not sorted"):
        assert Dataset("shuffled.parquet").info() == stored.info()


def test_check_counts_rows_and_actions_over_the_whole_file(stored):
    frame = stored.to_pandas().assign(action=lambda rows: rows.index.isin([5, 2200]).astype(int))
    frame.loc[[300, 1900], "reward"] = np.nan
    frame.to_parquet("faulty.parquet", row_group_size=130)
    report = check_dataset("faulty.parquet")
    assert report == check_dataset(frame)
    assert {finding.kind: finding.rows for finding in report.findings}["non_finite"] == [300, 1900]


@pytest.mark.parametrize(("name", "kind"), [("log-v0", "minari"), ("log.h5", "d4rl"), ("log.csv", "csv")])
def test_exports_come_back_whole(stored, name, kind):
    export_dataset("log.parquet", name, format=kind)
    back = Memory.load(import_to_file(name, "back.parquet"))
    assert back.fingerprint() == stored.fingerprint()
    np.testing.assert_array_equal(back.extras["note"], stored.extras["note"])


def users_table():
    """Late episodes bring a new action, a new category, and fractions in an extra."""
    rng, episode, step = np.random.default_rng(0), *np.divmod(np.arange(600), 12)
    late = episode >= 40
    return pd.DataFrame(
        {
            "patient": np.char.add("p", episode.astype(str)),
            "visit": step,
            "bp": rng.normal(size=600),
            "ward": np.where(late, "south", rng.choice(["east", "north"], 600)),
            "action": np.where(late, 5, rng.choice([10, 20], 600)),
            "reward": rng.normal(size=600),
            "over": step == 11,
            "cost": np.where(late, "0.5", "1"),
        }
    )


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "marks",
    [{"episode": "patient", "step": "visit"}, {"truncated": "over"}, {"horizon": 12}, {"step": "visit"}],
    ids=str,
)
def test_tables(shrink, suffix, marks):
    frame, path = users_table(), f"log{suffix}"
    frame = frame.sample(frac=1, random_state=0) if "episode" in marks else frame
    frame.to_csv("log.csv", index=False)
    frame.to_json("log.jsonl", orient="records", lines=True)
    frame.to_parquet("log.parquet", row_group_size=50)
    options = {"obs": "bp,ward", "categorical": "ward", **marks}
    whole = import_dataset(path, **options)
    shrink()
    pieces = Memory.load(import_to_file(path, "out.parquet", **options))
    assert_same(pieces, whole)
    assert (pieces.spec, sorted(pieces.metadata.notes)) == (whole.spec, sorted(whole.metadata.notes))


@pytest.mark.parametrize(
    "marks", [{"episode": "patient", "missing": "indicate"}, {"truncated": "over", "missing": "carry"}], ids=str
)
def test_no_piece_decides_a_fill_a_label_or_the_order_alone(shrink, marks):
    """The rows are newest first, and each column's early rows are unlike its late ones."""
    rows, frame = np.arange(600), users_table()
    frame = frame.assign(
        late=np.where((rows < 300) | (rows % 12 == 0), np.nan, rows),
        drifting=np.where(rows % 7 == 0, np.nan, rows),
        once=np.where(rows == 588, np.nan, 1),
        ward=np.select([rows < 200, rows < 400], ["west.", "west"], "east"),
        grade=np.select([rows % 9 == 0, rows < 200], [np.nan, 1], 2),
        zip=np.where(rows < 500, 3, 90210),
        product=[f"item {number}" for number in rows // 2],
        action=np.where(rows < 300, "wait.", np.where(rows % 2, "wait", "go")),
        date=pd.date_range("2020-01-01", periods=600),
    )
    frame[::-1].to_csv("log.csv", index=False)
    options = {"obs": "once,late,drifting,ward,grade,zip,product", "categorical": "ward,grade,zip,product", **marks}
    whole = import_dataset(frame, **options)
    shrink()
    pieces = import_dataset("log.csv", **options)
    assert (pieces.spec, pieces.fingerprint()) == (whole.spec, whole.fingerprint())
    assert pieces.metadata.reading.sources == whole.metadata.reading.sources
    assert [each.fill for each in pieces.metadata.reading.sources][1:5] == [(450,), (299,), None, (2,)]


def test_faults_late_in_a_table_are_found_with_their_lines(shrink):
    shrink()
    text = users_table().to_csv(index=False)
    for spoilt, cause in [
        (text.replace("p45,3,", "p45,3,x"), r"row 543 \(line 545\)"),
        (text.replace("p45,3,", "p45,"), "Line 545"),
        (text.replace("south,5,", "south,5.5,"), "kind of action changes"),
    ]:
        Path("log.csv").write_text(spoilt)
        with pytest.raises(DataError, match=cause):
            import_to_file("log.csv", "out.parquet", obs="bp", episode="patient", step="visit")
    assert not Path("out.parquet").exists()


def test_a_refusal_leaves_no_pieces_waiting(shrink, monkeypatch, tmp_path_factory):
    shrink()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    users_table().assign(bp="high", reward="none at all").to_csv("log.csv", index=False)
    try:
        import_dataset("log.csv", obs="bp", episode="patient", step="visit")
    except DataError as error:  # pytest.raises would keep the traceback, and so the files
        message = str(error)
    assert "Column bp" in message
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["log.h5", "log.npz"])
@pytest.mark.parametrize("marks", ["timeouts", "episode_starts", "horizon"])
def test_flat_arrays(shrink, name, marks):
    rng = np.random.default_rng(0)
    arrays = {"observations": np.asfortranarray(rng.normal(size=(900, 2))), "actions": np.arange(900) // 400}
    arrays |= {"rewards": rng.normal(size=900), "terminals": rng.random(900) < 0.01}
    arrays |= {} if marks == "horizon" else {marks: rng.random(900) < 0.02}
    np.savez_compressed("log.npz", **arrays)
    with h5py.File("log.h5", "w") as file:
        file.update(arrays)
    options = {"horizon": 70} if marks == "horizon" else {}
    whole = import_dataset(name, **options)
    shrink()
    with warnings.catch_warnings(record=True) as cautions:
        warnings.simplefilter("always")
        pieces = import_dataset(name, **options)
    assert_same(pieces, whole)
    assert sorted(pieces.metadata.notes) == sorted(whole.metadata.notes)
    assert len(cautions) == (marks == "episode_starts")
