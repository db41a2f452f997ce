import numpy as np
import pytest

from action_gap.inference.folds import folds, held_out, resampled, some_clusters, stopping_rows

SPLITS = {
    "folds": folds,
    "held_out": lambda clusters, seed: held_out(clusters, 0.2, seed),
    "stopping_rows": stopping_rows,
    "resampled": lambda clusters, seed: resampled(clusters, 1, seed)[:, 0],
    "some_clusters": lambda clusters, seed: some_clusters(clusters, 200, seed),
}
# Unequal, interleaved, and named as hashed labels are.
CLUSTERS = np.random.default_rng(0).integers(-(2**62), 2**62, 40)[np.random.default_rng(1).integers(40, size=600)]


@pytest.mark.parametrize("split", SPLITS.values(), ids=SPLITS)
def test_a_split_keeps_clusters_whole_and_follows_its_seed(split):
    parts = split(CLUSTERS, 0)
    assert len(set(zip(CLUSTERS, parts, strict=True))) == 40
    assert (split(CLUSTERS, 0) == parts).all()
    assert (split(CLUSTERS, 1) != parts).any()


def test_the_order_of_the_rows_does_not_move_a_cluster():
    assert (folds(CLUSTERS[::-1], 0) == folds(CLUSTERS, 0)[::-1]).all()


def test_folds_have_equal_numbers_of_clusters():
    parts = folds(CLUSTERS, 0, count=4)
    assert [len(set(CLUSTERS[parts == fold])) for fold in range(4)] == [10] * 4


@pytest.mark.parametrize("share", [0.001, 0.999])
def test_neither_side_is_empty(share):
    assert set(held_out(np.array([5, 5, 9]), share, 0)) == {False, True}


def test_one_long_episode_fills_every_fold_in_stretches():
    parts = folds(np.zeros(1000), 0)
    assert np.bincount(parts).tolist() == [200] * 5
    assert np.count_nonzero(np.diff(parts)) < 20
