"""What steers a fit comes from its own training rows, by cluster, and the run's held-out episodes stay untouched."""

import numpy as np
import pytest

from action_gap import DataError, Fitted, Learner, Memory, Objective, ValuePolicy, learn
from action_gap.data.dataset import Dataset, part_count
from action_gap.inference import behaviour
from action_gap.offline import LEARNERS
from action_gap.offline.setting_aside import set_aside
from action_gap.runs import sources
from action_gap.training.choices import learner_and_config
from action_gap.training.preparation import prepare

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")


def visits(sizes, episode=None):
    """One-step rows in clusters of those sizes. The first feature is the row's number."""
    rng, cluster = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    count = len(cluster)
    features = np.column_stack([np.arange(count), rng.normal(size=count)])
    actions, rewards = rng.integers(2, size=count), rng.normal(size=count)
    if episode:
        return Memory.from_arrays(features, actions, rewards, episode=cluster)
    return Memory.from_arrays(features, actions, rewards, terminated=np.ones(count, bool), cluster=cluster)


class Flat(ValuePolicy):
    def __init__(self, spec):
        self.spec, self.irresolution = spec, 1

    def _values(self, features):
        return np.zeros((len(features), 2))


@pytest.fixture
def seen(monkeypatch):
    """The clusters that each call of the learner "looking" was given to learn from, and to steer by."""
    calls = []

    def looking(config, memory, train):
        calls.append([set(part.clusters if part else ()) for part in (memory, train.held_out)])
        return Fitted(Flat(memory.spec), Objective(operator="flat", gamma=config.gamma))

    kinds = {"looking": {}, "needing": {"needs_held_out": True}, "ignoring": {"uses_held_out": False}}
    monkeypatch.setattr(LEARNERS, "registered", {name: Learner(looking, **kinds[name]) for name in kinds})
    return calls


def test_the_three_parts_share_no_cluster_and_only_the_runs_own_ignores_the_seed(seen):
    logs = visits([4] * 100)
    for seed in (0, 1):
        learn(logs, algo="looking", seed=seed, min_support=0)
    (learned, aside), (learned_again, aside_again) = seen
    assert (len(learned), len(aside)) == (81, 9) and aside != aside_again
    held_out = set(sources.split(logs, None)[1].memory.clusters)
    assert learned | aside == learned_again | aside_again == set(range(100)) - held_out


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"algo": "looking", "holdout": 0}, (100, 0)),
        ({"algo": "looking", "guards": False}, (90, 0)),
        ({"algo": "ignoring"}, (90, 0)),
        ({"algo": "needing", "holdout": 0}, (90, 10)),
    ],
)
def test_rows_are_set_aside_only_where_they_are_wanted(seen, options, counts):
    learn(visits([4] * 100), min_support=0, **options)
    assert tuple(map(len, seen[0])) == counts


def test_a_learner_that_needs_some_is_refused_one_row(seen):
    with pytest.raises(DataError, match="too few"):
        learn(visits([1]), algo="needing")


def test_each_member_steers_by_part_of_its_own_half_with_nothing_held_out(seen):
    learn(visits([4] * 100), algo="looking", members=4, holdout=0)
    assert [(len(learned), len(aside)) for learned, aside in seen] == [(45, 5)] * 4
    assert (np.bincount([cluster for call in seen for part in call for cluster in part]) == 2).all()


def test_auto_compares_on_rows_that_no_candidate_steered_by_and_refits_its_winner(seen):
    learn(visits([4] * 100), algo="auto", learners=["looking", "ignoring"], holdout=0)
    (learned, aside), (others, _), winner = seen
    assert learned | aside == others and len(others) == 80
    assert len(winner[0]) == 100


@pytest.mark.parametrize("options", [{"members": 4, "min_support": 0}, {"algo": "auto", "learners": ["effects"]}])
def test_a_runs_behaviour_is_fitted_once(monkeypatch, options):
    fits, fitted = [], behaviour.Behaviour.of
    monkeypatch.setattr(behaviour.Behaviour, "of", lambda *given: fits.append(1) or fitted(*given))
    learn(visits([2] * 60), **{"algo": "effects", "holdout": 0} | options)
    assert len(fits) == 1


def test_few_or_very_large_clusters_are_not_given_up():
    assert sources.split(visits([50] * 4), None)[1] is None
    assert set_aside(visits([50] * 4), 0.9, 0).sum() == 20  # single visits instead
    for large in range(6):
        logs = visits([200 if number == large else 20 for number in range(6)])
        assert len(sources.split(logs, None)[1].memory) == set_aside(logs, 0.9, 0).sum() == 20
    assert set_aside(visits([1000] * 2, episode=True), 0.9, 0).sum() == 200  # stretches of the episodes


def test_the_only_row_with_an_action_or_a_jackpot_is_learned_from():
    actions, rewards = 1 * (np.arange(100) == 37), 1.0 * (np.arange(100) == 73)
    logs = Memory.from_arrays(np.zeros(100), actions, rewards, terminated=np.ones(100, bool))
    counts = sum(set_aside(logs, 0.9, seed) for seed in range(100))
    assert counts[[37, 73]].tolist() == [0, 0] and counts.sum() == 1000


def test_a_stream_leaves_out_every_episode_of_a_cluster_that_it_holds_out(monkeypatch):
    monkeypatch.setattr("action_gap.data.dataset.PART_CELLS", 500)
    monkeypatch.setattr("action_gap.data.parquet.ROW_GROUP", 50)
    logs = visits([1] * 2000)
    ends, people = np.ones(2000, bool), np.arange(2000) % 40
    Memory.from_arrays(logs.observations, logs.actions, logs.rewards, terminated=ends, cluster=people).save("l.parquet")
    dataset = Dataset("l.parquet")
    data = prepare(dataset, *learner_and_config(dataset, "fqi", {}), None, None, 1e-9)
    aside = set_aside(sample := data.traced["train"], 0.9, 0)
    data.feed.keep_to(sample.select(~aside))
    fed = np.concatenate([data.feed._read(lambda rows: rows.clusters, part) for part in range(part_count(dataset))])
    left_out = {*data.held_out.memory.clusters, *sample.clusters[aside]}
    assert len(sample) < 1000 and len(left_out) == 8
    assert set(fed) == set(range(40)) - left_out and len(fed) == 32 * 50
