import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import DataError, Memory, Recorder
from action_gap.policy import Policy, ValuePolicy

TAXI = max(name for name in gym.registry if name.startswith("Taxi"))
ROLES = {"obs": "x", "action": "act", "reward": "r", "episode": "ep"}
MASK = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]], bool)


def table(actions=(0, 2, 0, 2), names=("m0", "m1", "m2"), words=(0, 1)):
    flags = {name: [words[flag] for flag in column.tolist()] for name, column in zip(names, MASK.T, strict=True)}
    return pd.DataFrame({"ep": [0, 0, 0, 1], "x": [0.0, 1, 2, 3], "act": actions, "r": 1.0, **flags})


def imported(frame, tmp_path, allowed="m*", **options):
    frame.to_csv(tmp_path / "log.csv", index=False)
    return action_gap.import_dataset(tmp_path / "log.csv", **ROLES, allowed=allowed, **options)


def assert_same_masks(found, expected):
    for name in ("allowed", "next_allowed", "actions"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    assert found.spec.actions == expected.spec.actions


@pytest.fixture(scope="module")
def taxi():
    return action_gap.generate(TAXI, 4, behaviour="random-net", epsilon=0.5, env_kwargs={"max_episode_steps": 30})


@pytest.mark.parametrize("words", [(0, 1), ("0.0", "1.0"), ("FALSE", "True"), ("no", " Y"), ("", "x"), ("", 1)])
def test_flags_are_read_as_people_write_them_and_an_untaken_action_keeps_its_place(words, tmp_path):
    memory = imported(table(words=words), tmp_path)
    assert memory.spec.actions.values == (0, 1, 2) and memory.actions.tolist() == [0, 2, 0, 2]
    np.testing.assert_array_equal(memory.allowed, MASK)
    np.testing.assert_array_equal(memory.next_allowed[:2], MASK[1:3])
    assert memory.usable.tolist() == [True, True, False, False]


def test_flags_that_were_taken_in_the_wrong_order_are_refused_with_the_way_out(tmp_path):
    frame = table(actions=("wait", "sell", "wait", "buy"), names=("m_idle", "m_buy", "m_sell"))
    with pytest.raises(DataError, match=r"buy, sell, wait, in that order.*name each flag's column after its action"):
        imported(frame, tmp_path)


def test_a_column_of_lists_holds_flags(tmp_path):
    np.testing.assert_array_equal(imported(table().assign(ok=MASK.tolist()), tmp_path, "ok").allowed, MASK)


@pytest.mark.parametrize(
    ("actions", "names", "values", "order"),
    [
        (("wait", "fix") * 2, ("may_wait", "may_sell", "may_fix"), ("fix", "sell", "wait"), [2, 1, 0]),
        ((10, 30) * 2, ("m_10_ok", "m_20_ok", "m_30_ok"), (10, 20, 30), [0, 1, 2]),
        ((1, 3) * 2, ("m1", "m2", "m3"), (1, 2, 3), [0, 1, 2]),
        ((1, 2, 2, 1), ("m1", "m2", "m3"), (1, 2, 3), [0, 1, 2]),
        ((5, 7, 9, 9), ("ma", "mb", "mc"), (5, 7, 9), [0, 1, 2]),
    ],
)
def test_each_flag_finds_its_action(actions, names, values, order, tmp_path):
    if actions == (1, 2, 2, 1):  # only counting from 0 lets row 2 take action 2
        values = (0, 1, 2)
    memory = imported(table(actions, names), tmp_path)
    assert memory.spec.actions.values == values
    assert tuple(memory.spec.actions.decode(memory.actions)) == actions
    np.testing.assert_array_equal(memory.allowed, MASK[:, order])
    action_gap.export_dataset(memory, tmp_path / "out.csv")
    assert_same_masks(action_gap.import_dataset(tmp_path / "out.csv"), memory)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (table((2, 0, 0, 2)), r"forbidden at row 0 \(line 2\), row 1 \(line 3\)"),
        (table().assign(m0=[1, 0, 0, 1], m2=[0, 1, 0, 1]), r"No action is allowed at row 2 \(line 4\)"),
        (table((5, 9, 5, 9), ("ma", "mb", "mc")), "unclear which flag"),
        (table().assign(m1=[1, None, 0, 1]), "m1 has .* at row 1"),
    ],
)
def test_bad_flags_name_their_rows(frame, message, tmp_path):
    with pytest.raises(DataError, match=message):
        imported(frame, tmp_path)


def test_the_last_next_mask_comes_from_a_closing_row_or_the_same_state_and_is_never_guessed(tmp_path):
    closed = imported(table((0, 2, None, 2)).assign(r=[1, 1, None, 1]), tmp_path)
    np.testing.assert_array_equal(closed.next_allowed[1], MASK[2])
    with pytest.warns(action_gap.ActionGapWarning, match="allows are unknown for 1 row"):
        memory = imported(table().assign(y=[1, 2, 0, 9]), tmp_path, next_obs="y")
    np.testing.assert_array_equal(memory.next_allowed[2], MASK[0])
    assert memory.usable.tolist() == [True, True, True, False]


def test_pieces_that_took_different_actions_keep_their_flags(tmp_path, monkeypatch):
    frames = [table((0, 2, 0, 2) if index < 30 else (1, 1, 2, 1)).assign(ep=index) for index in range(60)]
    whole = imported(pd.concat(frames), tmp_path)
    monkeypatch.setattr("action_gap.data.formats.limits.PIECE_BYTES", 2000)
    monkeypatch.setattr("action_gap.data.formats.tables.delimited._ROWS_AT_ONCE", 50)
    assert_same_masks(imported(pd.concat(frames), tmp_path), whole)


def test_check_reports_bad_masks(taxi):
    frame = taxi.to_pandas()
    frame.loc[3, f"allowed_{taxi.actions[3]}"] = False
    frame.loc[3, f"allowed_{(taxi.actions[3] + 1) % 6}"] = True
    frame.loc[7, [f"allowed_{index}" for index in range(6)]] = False
    errors = {f.kind: f.rows for f in action_gap.check_dataset(frame).findings if f.severity == "error"}
    assert errors == {"forbidden_action": [3], "no_allowed_action": [7]}


@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
def test_masks_survive_every_round_trip(taxi, tmp_path):
    taxi.save(tmp_path / "taxi.parquet")
    frame = pd.read_parquet(tmp_path / "taxi.parquet")
    assert frame["next_allowed_5"].dtype == bool and "allowed_0" not in taxi.extras
    copies = [Memory.from_pandas(frame), *action_gap.Dataset(tmp_path / "taxi.parquet").parts()]
    copies += [Memory.load(taxi.to_bytes()), Memory.merge(list(taxi.episodes()))]
    frame.attrs = {}
    copies.append(Memory.from_pandas(frame))
    for kind, name in {"csv": "a.csv", "d4rl": "a.h5", "minari": "a-v0"}.items():
        action_gap.export_dataset(taxi, tmp_path / name, format=kind)
        copies.append(action_gap.import_dataset(tmp_path / name))
    for copy in copies:
        assert_same_masks(copy, taxi)
    coarse = taxi.downsample(3, mixed="first")
    np.testing.assert_array_equal(coarse.allowed, taxi.allowed[::3])
    np.testing.assert_array_equal(coarse.next_allowed, taxi.next_allowed[2::3])


def test_extras_named_like_masks_stay_extras():
    extras = {f"{stem}_{index}": [0, 0] for stem in ("allowed", "next_allowed") for index in range(2)}
    memory = Memory.from_arrays([[0], [1]], [0, 1], [0, 0], episode=[0, 0], extras=extras)
    for copy in (Memory.load(memory.to_bytes()), Memory.from_pandas(memory.to_pandas())):
        assert copy.allowed is None and list(copy.extras) == list(extras)


def test_the_recorder_keeps_masks():
    recorder = Recorder()
    recorder.add([0], 0, 1, [1], allowed=MASK[0])
    with pytest.raises(DataError, match="Row 1 lacks it"):
        recorder.add([1], 2, 1, [2])
    with pytest.raises(DataError, match="No action is allowed at row 1"):
        recorder.add([1], 2, 1, [2], allowed=[0, 0, 0])
    recorder.add([1], 2, 1, [2], truncated=True, allowed=MASK[1], next_allowed=MASK[2])
    memory = recorder.memory()
    assert memory.actions.tolist() == [0, 2]
    np.testing.assert_array_equal(memory.next_allowed, MASK[1:3])


def test_taxi_logs_the_environments_masks_and_true_probabilities(taxi):
    env = gym.make(TAXI).unwrapped
    for states, masks in ((taxi.observations, taxi.allowed), (taxi.next_observations, taxi.next_allowed)):
        np.testing.assert_array_equal(masks, [env.action_mask(int(state)) for state in states[:, 0]])
    random = 0.5 / taxi.allowed.sum(axis=1)
    assert set(np.round(taxi.extras["action_prob"] - random, 9)) == {0, 0.5}


def test_a_held_action_is_decided_again_when_it_is_forbidden():
    memory = action_gap.generate(TAXI, 2, hold=4, counterfactual=(2,), env_kwargs={"max_episode_steps": 12})
    rows = np.arange(len(memory))
    decides = (memory.steps % 4 == 0) | ~memory.allowed[rows, np.roll(memory.actions, 1)]
    assert (decides & (memory.steps % 4 > 0)).any()
    np.testing.assert_allclose(memory.extras["action_prob"], np.where(decides, 1 / memory.allowed.sum(axis=1), 1))
    np.testing.assert_array_equal(
        np.isnan(memory.extras["return_h2_a1"]), (memory.steps % 4 > 0) | ~memory.allowed[:, 1]
    )


class PrefersLater(ValuePolicy):
    irresolution = 1

    def __init__(self, spec):
        self.spec = spec

    def _values(self, features):
        return np.tile([-np.inf, 1, 2, 3, 4, 5], (len(features), 1))


class AlwaysDropsOff(Policy):
    irresolution = 1

    def __init__(self, spec):
        self.spec = spec

    def decide(self, features):
        return np.full(len(features), 5)


def test_policies_take_masks(taxi):
    policy, masks = PrefersLater(taxi.spec), [[0, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]]
    assert policy.act([0, 1], allowed=masks).tolist() == [2, 0]
    assert policy.q_values([0], allowed=masks[0]).tolist() == [[-np.inf, 1, 2, -np.inf, -np.inf, -np.inf]]
    assert AlwaysDropsOff(taxi.spec).act([0, 1], allowed=masks).tolist() == [1, 0]
    for bad, message in (([[1] * 6, [0] * 6], r"row\(s\) 1"), ([1, 0], "shape"), ([0, 1, 2, 3, 4, 5], "other values")):
        with pytest.raises(DataError, match=message):
            policy.act([0, 1], allowed=bad)


@pytest.mark.parametrize("kind", [PrefersLater, AlwaysDropsOff])
def test_measured_returns_pay_no_penalty_for_forbidden_actions(kind, taxi):
    returns = action_gap.measure_returns(kind(taxi.spec), TAXI, 3, env_kwargs={"max_episode_steps": 5})
    assert returns.tolist() == [-5, -5, -5]
