import numpy as np
import pytest

from action_gap import DataError, Dataset, Memory, Metadata, UsageError
from action_gap.data import dataset, parquet
from action_gap.runs.sources import DatasetSource

PEOPLE = np.repeat(["ann", "bo", "ann", "cy", "bo", "di"], 4)


def visits(cluster=PEOPLE, **more):
    rows = np.arange(24.0)
    return Memory.from_arrays(rows, rows // 2, rows, episode=np.arange(24) // 4, cluster=cluster, **more)


def together(labels):
    return np.equal.outer(labels, labels)


def test_without_a_cluster_each_episode_is_one():
    memory = visits(None)
    assert (memory.clusters == memory.episode_ids).all() and memory.cluster_count == 6
    assert "cluster" not in memory.to_pandas().attrs["actiongap"] and "clusters" not in memory.info()
    assert memory.fingerprint() != visits().fingerprint()


@pytest.mark.parametrize("labels", [PEOPLE, np.repeat([7, -3, 7, 0, -3, 9], 4), np.repeat([0.5, 1, 0.5, 2, 1, 3], 4)])
def test_clusters_survive_every_transform(labels):
    memory = visits(labels)
    codes, binned = memory.clusters, memory.discretize(12)
    assert codes.dtype == np.int64 and (together(codes) == together(labels)).all()
    assert memory.cluster_count == memory.info()["clusters"] == 4
    for same in (Memory.load(memory.to_bytes()), Memory.from_pandas(memory.to_pandas()), binned):
        assert (same.clusters == codes).all()
    assert (binned.conform(memory.discretize(23).spec).clusters == codes).all()
    assert (memory.select(np.arange(12, 24)).clusters == codes[12:]).all()
    assert (memory.downsample(2).clusters == codes[::2]).all()


def test_the_parts_of_a_stored_dataset_agree_on_clusters(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP", 8)
    monkeypatch.setattr(dataset, "PART_CELLS", 80)
    visits().save(tmp_path / "visits.parquet")
    stored = Dataset(tmp_path / "visits.parquet")
    parts = [part.clusters for part in stored.parts()]
    assert len(parts) == 3 and (np.concatenate(parts) == visits().clusters).all()
    assert stored.info()["clusters"] == stored.downsample(tmp_path / "short.parquet", 2).info()["clusters"] == 4


def test_a_merge_joins_equal_labels_and_keeps_unlabelled_episodes_apart():
    numbered = visits(np.repeat([1, 1, 2, 2, 3, 3], 4))
    assert Memory.merge([visits(), visits()]).cluster_count == 4
    assert Memory.merge([visits(None), numbered, visits(None), visits(), numbered]).cluster_count == 6 + 3 + 6 + 4
    by_site = visits(None, extras={"site": PEOPLE}, metadata=Metadata(cluster="site"))
    with pytest.raises(DataError, match=r"different clusters \(cluster and site\)"):
        Memory.merge([visits(), by_site])


def test_a_split_keeps_clusters_whole():
    for seed in range(8):
        first, second = (set(part.extras["cluster"]) for part in visits().split(0.5, seed=seed))
        assert len(first) == len(second) == 2 and not first & second
        dealt = np.random.default_rng(seed).permutation(6)[:3]
        assert set(visits(None).split(0.5, seed=seed)[1].episode_ids) == set(dealt)


def test_a_run_stores_clusters_without_their_labels():
    stored = DatasetSource(visits()).for_scoring()
    assert (together(stored.clusters) == together(PEOPLE)).all() and set(stored.extras["cluster"]) == {0, 1, 2, 3}


def test_bad_clusters_are_refused():
    with pytest.raises(DataError, match="changes from 0 to 1 in episode 1"):
        visits(np.arange(24) // 6)
    with pytest.raises(DataError, match="changes from di to None"):
        visits([*PEOPLE[:22], None, None])
    with pytest.raises(DataError, match="at least two clusters"):
        visits(np.zeros(24)).split()
    with pytest.raises(DataError, match="column cluster, which is missing"):
        Memory.from_pandas(visits().to_pandas().drop(columns="cluster"))
    with pytest.raises(UsageError, match="takes no reducer"):
        visits().downsample(2, reducers={"cluster": "sum"})
