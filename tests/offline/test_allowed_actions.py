import sys

import numpy as np
import pytest

import action_gap
from action_gap import Memory
from action_gap.offline.configs import FitConfig
from action_gap.policy import Policy
from action_gap.spec import DiscreteActions, Feature, Spec
from action_gap.training.supporting import overlap_of

pytestmark = pytest.mark.usefixtures("blank_plots")

GAMMA = 0.5
QUICK = {"gamma": GAMMA, "steps": 600, "hidden": (16,), "lr": 0.02, "batch_size": 64, "holdout": 0}
START, FORK = 0, 1


def two_steps(lock_shows=False):
    """From the start, action 0 leads to a locked fork and action 1 to an open one, alike unless the lock shows.

    At the fork the actions pay 0, 1 and 10, and the lock forbids the last. So the start is worth 0.5 and 5.
    """
    rows = []
    for first, offered in ((0, [1, 1, 0]), (1, [1, 1, 1])):
        for second in np.flatnonzero(offered):
            rows += [
                (START, first, 0, False, [1, 1, 0]),
                (FORK + (lock_shows and not first), second, (0, 1, 10)[second], True, offered),
            ]
    states, actions, rewards, ends, masks = zip(*rows * 20, strict=True)
    spec = Spec((Feature("place", 3),), DiscreteActions((0, 1, 2)))
    return Memory.from_arrays(states, actions, rewards, terminated=ends, allowed=masks, spec=spec)


def own_operator(values, next_values, transitions):
    from keras import ops

    _, _, reward, discount, _, _ = transitions
    return reward + discount * ops.max(next_values, axis=1)


@pytest.mark.ci
@pytest.mark.parametrize(
    ("algo", "options", "expected"),
    [
        ("fqi", {"operator": own_operator, "double": True}, [0.5, 5]),
        ("pfqi", {"irresolution": 2}, [0, 0.5]),
        ("cql", {"alpha": 0.01}, [0.5, 5]),
        ("bcq", {"threshold": 0.3}, [0.5, 5]),
    ],
)
def test_a_forbidden_action_adds_nothing_to_the_state_before(algo, options, expected, tmp_path):
    policy = action_gap.fit(two_steps(), algo=algo, out=tmp_path / "run", **QUICK, **options).policy()
    np.testing.assert_allclose(policy.q_values([START], allowed=[1, 1, 0])[0], [*expected, -np.inf], atol=0.3)
    assert policy.act([FORK, FORK], allowed=[[1, 1, 0], [1, 1, 1]]).tolist() == [1, 2]


@pytest.mark.ci
def test_advantage_learning_widens_the_gap_to_the_best_allowed_action(tmp_path):
    policy = action_gap.fit(two_steps(lock_shows=True), algo="al", alpha=0.5, out=tmp_path / "run", **QUICK).policy()
    values = policy.q_values([START, FORK + 1], allowed=[1, 1, 0])[:, :2]
    np.testing.assert_allclose(values, [[5 - 4.5 / 0.5, 5], [1 - 1 / 0.5, 1]], atol=0.3)
    assert not policy.record.warnings
    with pytest.warns(action_gap.ActionGapWarning, match="allows different actions at different times"):
        action_gap.fit(two_steps(), algo="al", out=tmp_path / "hidden", **QUICK | {"steps": 1})


def test_the_table_and_its_bellman_errors_respect_the_next_mask(tmp_path):
    policy = action_gap.fit(two_steps(), algo="tabular", gamma=GAMMA, holdout=0, out=tmp_path / "run").policy()
    np.testing.assert_allclose(policy.q_values([START])[0], [0.5, 5, -np.inf], atol=1e-6)
    np.testing.assert_allclose(*policy.record.objective.predictions_and_targets(policy, two_steps()), atol=1e-6)


def test_cloning_counts_an_action_only_where_it_was_on_offer(tmp_path):
    # Action 2 is rarely on offer, and then always taken. Otherwise action 1 is the favourite.
    actions, masks = [2, 1, 1, 1, 0], [[1, 1, 1]] + [[1, 1, 0]] * 4
    memory = Memory.from_arrays(np.zeros(5), actions, np.zeros(5), terminated=np.ones(5), allowed=masks)
    policy = action_gap.fit(memory, algo="bc", out=tmp_path / "run", **QUICK).policy()
    assert policy.act([0, 0], allowed=masks[:2]).tolist() == [2, 1]


def logs(chances, rows=3000, hold=1):
    """Episodes of 50 steps, with actions drawn from the chances [N, A] at two random features."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(rows // hold, 2))
    weights = chances(states).cumsum(axis=1)
    actions = (weights > rng.random((len(states), 1)) * weights[:, -1:]).argmax(axis=1)
    spec = Spec((Feature("x"), Feature("y")), DiscreteActions(tuple(range(weights.shape[1]))))
    states, actions = states.repeat(hold, axis=0), actions.repeat(hold)
    return Memory.from_arrays(states, actions, actions * 1.0, episode=np.arange(rows) // 50, spec=spec)


def last_only_on_the_left(states, elsewhere=0.0):
    return np.c_[np.ones((len(states), 2)), np.where(states[:, 0] < 0, 1, elsewhere)]


@pytest.mark.parametrize(
    "memory",
    [
        logs(lambda states: 0.03 + 0.94 * np.eye(2)[(states[:, 0] > 0) * 1], 6000),
        logs(lambda states: last_only_on_the_left(states, 0.07), 6000, hold=25),
        logs(lambda states: np.ones((len(states), 200))),
        logs(last_only_on_the_left, 100),
    ],
    ids=["floor", "held", "many actions", "tiny"],
)
def test_nothing_is_excluded_without_evidence(memory):
    assert not overlap_of(
        memory,
        FitConfig(
            gamma=0.9,
        ),
    ).support.excludes


def test_support_follows_the_least_chance_and_always_leaves_an_allowed_action():
    memory, states = logs(lambda states: last_only_on_the_left(states, 0.1)), np.array([[-1.0, 0], [1, 0]])
    assert overlap_of(memory, FitConfig(gamma=0.9, min_support=0.01)).support.supported(states).all()
    support = overlap_of(memory, FitConfig(gamma=0.9, min_support=0.15)).support
    assert support.supported(states).tolist() == [[True, True, True], [True, True, False]]
    assert support.supported(states, np.array([[False, False, True]] * 2))[:, 2].all()
    np.testing.assert_allclose(support.probabilities(states)[:, 2], [1 / 3, 0.1 / 2.1], atol=0.04)


class Eager(Policy):
    kind = "eager"

    def __init__(self, spec):
        self.spec, self.irresolution = spec, 1

    def decide(self, features):
        return np.full(len(features), 2)

    def save(self, folder):
        pass

    @classmethod
    def load(cls, folder, spec, irresolution):
        return cls(spec)


@pytest.fixture
def eager(monkeypatch):
    from action_gap.offline import LEARNERS
    from action_gap.offline.interface import Fitted, Learner
    from action_gap.runs.storage import POLICY_KINDS

    seen = []
    learner = Learner(lambda config, memory, train: seen.append(memory) or Fitted(Eager(memory.spec)))
    monkeypatch.setitem(LEARNERS.registered, "eager", learner)
    monkeypatch.setitem(POLICY_KINDS.registered, "eager", Eager)
    return seen


def test_a_users_learner_sees_the_support_and_its_stored_policy_keeps_to_it(eager, tmp_path):
    memory, states = logs(last_only_on_the_left), [[-1, 0], [1, 0]]
    run = action_gap.fit(memory, algo="eager", holdout=0, out=tmp_path / "run")
    assert (run.policy().act(states) == 2).tolist() == [True, False]
    assert run.summary["unsupported_pairs"] == pytest.approx(1 / 6, abs=0.02)
    clear = np.abs(memory.next_observations[:, 0]) > 0.1
    np.testing.assert_array_equal(eager[0].next_allowed[clear, 2], memory.next_observations[clear, 0] < 0)
    (run.path / "support.npz").unlink()
    with pytest.raises(action_gap.DataError, match="lost its support"):
        run.policy()
    run = action_gap.fit(memory, algo="eager", holdout=0, min_support=0, out=tmp_path / "off")
    assert run.policy().act(states).tolist() == [2, 2] and eager[1].allowed is None


def test_a_machine_without_openmp_is_told_what_to_install_and_not_that_its_run_is_damaged(eager, tmp_path, monkeypatch):
    in_stripes = logs(lambda states: last_only_on_the_left(np.sin(6 * states)))  # which only trees can follow
    run = action_gap.fit(in_stripes, algo="eager", holdout=0)
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("lightgbm", "action_gap.inference.boosting"):
        monkeypatch.delitem(sys.modules, name)
    for call in (run.policy, lambda: action_gap.learn(logs(last_only_on_the_left), algo="eager")):
        with pytest.raises(action_gap.ActionGapError, match=r"^LightGBM would not load.*apt-get install libgomp1"):
            call()


def test_a_learner_that_ignores_masks_is_refused(eager, tmp_path):
    with pytest.raises(action_gap.DataError, match=r"ignores allowed actions.*`algo='fqi'"):
        action_gap.fit(two_steps(), algo="eager", out=tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["bcq", "bc"])
def test_an_exported_policy_keeps_to_the_support_and_takes_masks(algo, tmp_path, monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr("action_gap.inference.behaviour._MOST_TERMS", 3)  # so that trees have work to do as well
    rng = np.random.default_rng(0)
    states = np.c_[rng.normal(size=4000), rng.integers(3, 11, 4000)].astype(np.float32)
    is_narrow = (states[:, 0] > 0) | (states[:, 1] % 3 == 0)
    spec = Spec((Feature("x"), Feature("kind", 8, 3)), DiscreteActions((0, 1, 2)))
    actions = rng.integers(3 - is_narrow)
    memory = Memory.from_arrays(states, actions, actions, terminated=np.ones(4000), spec=spec)
    run = action_gap.fit(memory, algo=algo, out=tmp_path / "run", **QUICK | {"steps": 20})
    action_gap.export_policy(run, tmp_path / "model")
    policy, model = run.policy(), tf.saved_model.load(str(tmp_path / "model"))
    allowed = (rng.random((4000, 3)) < 0.5) | np.eye(3, dtype=bool)[rng.integers(3, size=4000)]
    # With so few terms the support is rough. The export must repeat it, and so it must have trees and exclude much.
    assert any(each.trees for each in policy._support.model.by_fold)
    assert policy._support.supported(states)[is_narrow, 2].mean() < 0.5
    for mask, outputs in ((None, model.serve(states)), (allowed, model.serve_allowed(states, allowed))):
        np.testing.assert_array_equal(outputs["action"], policy.act(states, mask))
        if algo == "bcq":
            np.testing.assert_allclose(outputs["q_values"], policy.q_values(states, mask), atol=1e-5)
