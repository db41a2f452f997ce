"""Rows that belong together, and rows that stand for several."""

import numpy as np
import pandas as pd
import pytest

from action_gap import ActionGapWarning, DataError, export_dataset, import_dataset, import_to_file
from action_gap.data.formats import limits

ONE_STEP = {"obs": "x", "horizon": 1}


def visits(rows=1500, groups=30, spread=0.7):
    """The rows, and the group of each, on which its reward depends."""
    rng = np.random.default_rng(0)
    group = rng.integers(groups, size=rows)
    reward = rng.normal(size=rows) + spread * rng.normal(size=groups)[group]
    return pd.DataFrame({"x": rng.normal(size=rows), "action": rng.integers(2, size=rows), "reward": reward}), group


def cluster_of(frame, **options):
    return import_dataset(frame, **ONE_STEP | options).metadata.cluster


@pytest.mark.parametrize(
    ("name", "spelling"), [("customer_id", "c{:02}"), ("who", "P{}"), ("who", None), ("site", None)]
)
def test_an_id_that_rewards_depend_on_is_the_cluster(name, spelling):
    frame, group = visits()
    frame[name] = list(map(spelling.format, group)) if spelling else group
    logs = import_dataset(frame, **ONE_STEP)
    assert (logs.metadata.cluster, logs.cluster_count) == (name, 30) and "the rewards depend" in str(
        logs.metadata.notes
    )
    assert cluster_of(frame, cluster="none") is None


def test_an_id_counts_only_if_something_depends_on_it():
    frame, group = visits(spread=0)
    with pytest.warns(ActionGapWarning, match="store_id was not used"):
        assert cluster_of(frame.assign(store_id=group)) is None
    assert cluster_of(frame.assign(store_id=group, action=group % 2)) == "store_id"


def test_measurements_dates_and_categories_are_no_clusters():
    frame, group = visits()
    spent = np.where(frame.reward > 0.5, np.random.default_rng(1).integers(5, 60, len(frame)), 0)
    others = {"score": (8 * frame.reward).round(), "school": (frame.reward + 9).round(), "spent": spent}
    others |= {"sex": np.where(frame.reward > 0, "f", "m"), "hour": group, "dose": [f"{each} mg" for each in group]}
    assert cluster_of(frame.assign(**others, booked=[f"2026-01-{each + 1:02}" for each in group])) is None
    assert cluster_of(frame.assign(action=group, ad_id=group + 100)) is None


def test_the_widest_id_that_matters_is_the_cluster():
    frame, patient = visits(groups=300)
    frame = frame.assign(patient=patient, hospital=patient % 15, visit=frame.groupby(patient).cumcount())
    by_site = frame.assign(reward=frame.reward + np.random.default_rng(1).normal(size=15)[frame.hospital])
    assert (cluster_of(frame), cluster_of(by_site)) == ("patient", "hospital")
    episodes = {"episode": "patient", "step": "visit", "horizon": None, "ends": "terminated"}
    assert (cluster_of(frame, **episodes), cluster_of(by_site, **episodes)) == (None, "hospital")
    assert cluster_of(frame, episode="patient", step="visit") == "patient"


def test_a_named_cluster_lasts_through_pieces_exports_and_later_tables(monkeypatch):
    frame, group = visits(spread=0)
    frame.assign(Ward=[f" w{each}" if row % 2 else f"w{each}" for row, each in enumerate(group)]).to_csv(
        "log.csv", index=False
    )
    first = import_to_file("log.csv", "first.parquet", **ONE_STEP, cluster="Ward")
    assert first.info()["clusters"] == import_dataset("log.csv", like="first.parquet").cluster_count == 30
    for name, options in {"out.h5": {}, "out.csv": {"cluster": "ward"}}.items():
        export_dataset(first, name)
        assert import_dataset(name, **options).cluster_count == 30
    frame.assign(user_id=group, action=group % 2).to_parquet("log.parquet", row_group_size=500)
    monkeypatch.setattr(limits, "PIECE_BYTES", 10_000)
    assert import_to_file("log.parquet", "pieces.parquet", **ONE_STEP).info()["clusters"] == 30


def shoppers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(10, size=3000), "action": rng.integers(2, size=3000)})
    return frame.assign(reward=1.0 * (rng.random(3000) < 0.2 + 0.2 * frame.action))


def as_rows(logs):
    return sorted(zip(logs.observations[:, 0], logs.actions, logs.rewards, strict=True))


@pytest.mark.parametrize("name", ["sample_weight", "n", "visitors", "k"])
def test_an_unused_count_stops_the_import_and_a_used_one_gives_the_rows_back(name):
    counted = shoppers().value_counts().rename(name).reset_index()
    with pytest.raises(DataError, match=f"how many rows each one stands for.*count.*{name}.*trust.*{name}"):
        import_dataset(counted, **ONE_STEP)
    assert len(import_dataset(counted, **ONE_STEP, trust=name)) == 40
    logs = import_dataset(counted, **ONE_STEP, count=name)
    assert as_rows(logs) == as_rows(import_dataset(shoppers(), **ONE_STEP)) and logs.cluster_count == 3000


def test_measurements_are_no_counts():
    numbers = np.random.default_rng(1).integers(1, 9, 1500)
    assert len(import_dataset(shoppers()[:1500].assign(count=numbers, weight=numbers + 60), **ONE_STEP)) == 1500
    assert (
        len(import_dataset(visits()[0].assign(n=range(1500), weight=numbers + 60, n_visits=numbers), **ONE_STEP))
        == 1500
    )


def test_a_count_repeats_whole_episodes_within_their_clusters():
    frame = pd.DataFrame({"id": [*"aabbcc"], "x": range(6), "action": [0, 1] * 3, "reward": [1, 2, None, 4, 5, 6]})
    roles = {"obs": "x", "episode": "id", "ends": "terminated", "count": "n"}
    logs = import_dataset(frame.assign(n=[2, None, 0, 0, 1, 1]), **roles)
    assert logs.episode_returns().tolist() == [3, 3, 11] and logs.steps.tolist() == [0, 1] * 3
    assert import_dataset(frame.assign(n=[2, 2, 0, 0, 1, 1]), **roles, cluster="id").cluster_count == 2
    with pytest.raises(DataError, match="also has another count"):
        import_dataset(frame.assign(n=[2, 3, 0, 0, 1, 1]), **roles)


@pytest.mark.parametrize(
    ("count", "fault"),
    [
        (1.5, "row 3.*whole number"),
        (-1, "row 3.*0 or more"),
        (None, "row 3.*needs a count"),
        (1e300, "at most 10,000,000"),
    ],
)
def test_a_bad_count_is_refused(count, fault):
    with pytest.raises(DataError, match=fault):
        import_dataset(visits(5)[0].assign(n=[1, 2, 3, count, 5]), **ONE_STEP, count="n")


def test_counted_means_are_refused():
    means = shoppers().groupby(["x", "action"]).reward.agg(reward="mean", n="size").reset_index()
    with pytest.raises(DataError, match="seems to be a mean"):
        import_dataset(means, **ONE_STEP, count="n")
