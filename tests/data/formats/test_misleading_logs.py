"""Logs that would give a confident wrong answer, each beside the sound ones that look most like it."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import DataError, Memory, UsageError, check_dataset, import_dataset
from action_gap.data.formats import limits
from action_gap.data.formats.tables import delimited


def episodes(count=300, length=6, reward=None, leaves=None, seed=0):
    """`x` is a state that the actions move, and `z` a trait. `reward` and `leaves` are functions of a step's rows."""
    rng, steps = np.random.default_rng(seed), []
    x, z, is_alive = rng.normal(size=count), rng.normal(size=count), np.ones(count, bool)
    for step in range(length):
        rows = pd.DataFrame({"episode": range(count), "step": step, "x": x, "z": z})
        rows = rows.assign(action=rng.integers(0, 2, count), luck=rng.random(count))
        is_last = (step == length - 1) | (rng.random(count) < (leaves(rows) if leaves else np.zeros(count)))
        rows = rows.assign(last=is_last, after=0.9 * x + rows.action - 0.5 + 0.3 * rng.normal(size=count))
        steps.append(rows.assign(reward=reward(rows) if reward else rows.action * x + rows.luck)[is_alive])
        x, is_alive = rows.after.to_numpy(), is_alive & ~np.asarray(is_last)
    return pd.concat(steps).sort_values(["episode", "step"], ignore_index=True)


def decisions(count=600, actions=("call", "mail"), seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=count), "action": rng.choice(actions, count)})
    return rows.assign(reward=5 + rows.x + (rows.action == "call") + rng.normal(size=count))


def commands(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("  actiongap")]


def errors(dataset):
    return {found.kind: found.rows for found in check_dataset(dataset).findings if found.severity == "error"}


@pytest.fixture
def in_pieces(monkeypatch):
    monkeypatch.setattr(limits, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(delimited, "_ROWS_AT_ONCE", 200)


SALE = {"reward": lambda rows: rows["last"] * (9 + rows.x) - rows.action}
CHURN = {"leaves": lambda rows: 0.03 + 0.35 * rows.action, "reward": lambda rows: 1 + rows.action / 2}
ENDS_MATTER = {
    "a sale at a fixed end": (SALE, "rewards on"),
    "a sale at any end": (SALE | {"leaves": lambda rows: 0.2}, "rewards on"),
    "a few episodes": (SALE | {"count": 4}, "rewards on"),
    "rare sales": ({"reward": lambda rows: 9 * (rows["last"] & (rows.luck < 0.03)) - rows.action}, "rewards on"),
    "a bonus within the noise": ({"reward": lambda rows: rows.luck + rows["last"] / 3}, "rewards on"),
    "leaving after an action": (CHURN, "on the action"),
    "leaving after the wrong action": ({"leaves": lambda rows: 0.4 * (rows.action == (rows.z > 0))}, r"state \(z"),
    "failure": ({"leaves": lambda rows: rows.x.abs() > 1.8, "reward": lambda rows: 1.0}, r"state \(x"),
    "single rows": ({"length": 1}, "`horizon=1`"),
}


@pytest.mark.parametrize("kind", ENDS_MATTER)
def test_ends_that_matter_stop_the_import(kind):
    settings, cause = ENDS_MATTER[kind]
    rows = episodes(**settings)
    with pytest.raises(DataError, match=cause):
        import_dataset(rows, obs="x,z")
    assert import_dataset(rows, obs="x,z", ends="terminated").usable.all()
    assert not import_dataset(rows, obs="x,z", ends="truncated").terminated.any()


@pytest.mark.parametrize("calendar", [lambda ago: 2000.5 - ago, lambda ago: (3 - ago) % 12], ids=["time", "month"])
def test_a_log_that_stops_on_one_date_for_all_is_only_cut(calendar):
    rows = episodes(leaves=lambda rows: 0.2)
    rows["when"] = calendar(rows.groupby("episode").cumcount(ascending=False))
    assert not import_dataset(rows, obs="x,when").terminated.any()


@pytest.mark.filterwarnings("ignore:The step count jumps")
@pytest.mark.parametrize("cause", ["action", "reward", None])
def test_skipped_steps_that_follow_from_a_row_stop_the_import(cause):
    rows = episodes(reward=lambda rows: rows.luck)
    skips = np.random.default_rng(1).random(len(rows)) < (0.5 * (rows[cause] > 0.5) if cause else 0.25)
    rows["step"] += pd.Series(skips).groupby(rows.episode).cumsum() - skips
    if cause is None:
        assert not import_dataset(rows, obs="x,z", ends="terminated").usable.all()
        return
    with pytest.raises(DataError, match=f"depends on the {cause} before it.*pass `ignore_gaps=True`\\.") as doubt:
        import_dataset(rows, obs="x,z", ends="terminated")
    found = [import_dataset(rows, obs="x,z", ends="terminated", **way) for way in doubt.value.readings.values()]
    assert [each.usable.all() for each in found] == [True, True, False]


@pytest.mark.parametrize("leaves", [None, lambda rows: 0.2, lambda rows: rows.step / 8], ids=["never", "any", "later"])
@pytest.mark.parametrize(
    "reward",
    [None, lambda rows: rows.step + rows.luck, lambda rows: 1.0 * (rows.luck < 0.02), lambda rows: -rows.x],
    ids=["noisy", "rising", "sparse", "state"],
)
def test_ends_that_do_not_matter_are_truncated(leaves, reward):
    rows = episodes(reward=reward, leaves=leaves)
    logs = import_dataset(rows, obs="x,z,step", step="step")
    assert logs.truncated.tolist() == rows["last"].tolist() == (~logs.usable).tolist()


def test_each_reading_of_the_ends_has_a_command_that_gives_it(cli, in_pieces):
    rows = episodes(**CHURN)
    rows.to_csv("my log.csv", index=False)
    offered = commands(cli("import", "my log.csv", "out.parquet", "--obs", "x", "--force").err)
    assert not Path("out.parquet").exists()
    for command, ended in zip(offered, [rows["last"] & (rows.step < 5), rows["last"], rows.step < 0], strict=True):
        assert cli(*command).status == 0
        assert Memory.load("out.parquet").terminated.tolist() == ended.tolist()


def test_survivors_who_were_treated_gently_are_no_sign_of_a_last_reward():
    rows = episodes(3000, 3, CHURN["reward"], lambda rows: 0.9 * rows.action)
    assert import_dataset(rows.assign(left=rows["last"] & (rows.step < 2)), obs="x", terminated="left").truncated.any()


def test_customers_who_leave_make_the_gentle_action_best():
    rows = episodes(1500, 12, **CHURN)
    logs = import_dataset(rows, obs="none", horizon=12, ends="terminated")
    gentle = 1 / (1 - 0.9 * 0.97)
    values = action_gap.learn(logs, algo="tabular", holdout=0, gamma=0.9).q_values([[0]])[0]
    assert values == pytest.approx([gentle, 1.5 + 0.9 * 0.62 * gentle], rel=0.06)


@pytest.mark.parametrize("marks", [{"truncated": "last"}, {"done": "last", "horizon": 6}, {"horizon": 6}], ids=str)
def test_a_reward_at_a_time_limit_is_not_dropped(marks):
    rows = episodes(**SALE)
    with pytest.raises(DataError, match="`ends='all-terminated'"):
        import_dataset(rows, obs="x", **marks)
    assert import_dataset(rows, obs="x", ends="all-terminated", **marks).usable.all()


def test_an_outcome_at_the_horizon_ends_its_episode():
    rows = episodes(leaves=lambda rows: 0.2).drop(columns="reward")
    assert import_dataset(rows.assign(won=rows.z > 0), obs="x", outcome="won", horizon=6).usable.all()


def test_ends_matter_in_arrays_and_beside_logged_end_states(in_pieces):
    rows = episodes(**CHURN)
    arrays = {"obs": rows[["x"]], "actions": rows.action, "rewards": rows.reward}
    np.savez("log.npz", **arrays, episode_starts=rows.step == 0)
    np.savez("flagged.npz", **arrays, timeouts=rows["last"])
    for source, options in [("log.npz", {}), (rows, {"obs": "x", "next_obs": "after"})]:
        with pytest.raises(DataError, match=r"on the action.*`horizon=6` `ends='terminated'"):
            import_dataset(source, **options)
    assert import_dataset("flagged.npz").truncated.sum() == 300


def test_flags_that_could_be_read_in_two_ways():
    rows = episodes(6, 50).rename(columns={"last": "done"})
    with pytest.raises(DataError, match=r"`done='done'.*`ends='truncated'"):
        import_dataset(rows, obs="x")
    with pytest.raises(DataError, match=r"`horizon=50.*`ends='terminated'"):
        import_dataset(rows, obs="x", done="done")
    assert import_dataset(rows, obs="x", done="done", horizon=50).truncated.sum() == 6
    assert import_dataset(rows, obs="x", done="done", ends="terminated").terminated.sum() == 6


def test_a_horizon_of_one_makes_whole_episodes_unless_next_states_are_logged():
    assert import_dataset(decisions(), obs="x", horizon=1).terminated.all()
    assert import_dataset(episodes().drop(columns="episode"), obs="x", next_obs="after", horizon=1).truncated.all()


def suggestion(rows, **options):
    with pytest.raises(UsageError) as refusal:
        import_dataset(rows, **options)
    return refusal.value.suggestion


@pytest.mark.parametrize("name", ["bp2", "w", "ref", "obs_later", "state_after", "s2"])
def test_a_column_that_may_have_come_later_is_never_suggested(name):
    assert suggestion(decisions().assign(**{name: np.arange(600) % 7}))["obs"] == "COLUMN"


def test_a_simulators_states_are_suggested():
    rows = episodes(20)[["episode", "x", "after", "z", "action", "reward"]]
    assert suggestion(rows.rename(columns={"after": "next_x"}))["obs"] == "x"
    assert suggestion(rows.rename(columns={"x": "obs_0", "z": "obs_1"}))["obs"] == "obs_0,obs_1"


def test_one_decision_a_row_is_told_from_steps_that_follow_each_other():
    dates = pd.date_range("2026-01-01", periods=60).repeat(10)
    for rows in (decisions(), decisions().assign(user=range(600)), decisions().assign(date=dates, n=range(600))):
        assert suggestion(rows)["horizon"] == 1
    for columns in (["x"], ["step"], ["episode"]):
        assert "horizon" not in suggestion(episodes()[[*columns, "action", "reward"]])


def test_a_blank_that_is_left_unfilled_fails(cli):
    decisions().assign(column=1).to_csv("log.csv", index=False)
    (command,) = commands(cli("import", "log.csv", "out.parquet").err)
    again = cli(*command)
    assert (again.status, commands(again.err)) == (2, [command])
    assert "For COLUMN after --obs" in again.err
    assert cli(*(word.replace("COLUMN", "x") for word in command)).status == 0


@pytest.mark.parametrize(
    "roles",
    [
        {"obs": "x,luck", "reward": "luck"},
        {"obs": "x,luck", "action": "luck"},
        {"obs": "x,luck", "action_prob": "luck"},
        {"obs": "x,luck", "outcome": "luck"},
        {"obs": "x", "action": "luck", "reward": "luck"},
        {"obs": "x", "episode": "luck", "step": "luck"},
        {"obs": "x", "terminated": "luck", "truncated": "luck"},
    ],
    ids=str,
)
def test_a_column_in_two_roles_is_named(roles):
    with pytest.raises(UsageError, match="Column luck is both"):
        import_dataset(episodes(5), **roles)


@pytest.mark.parametrize(
    "roles",
    [
        {"obs": "x,step", "step": "step", "time": "step"},
        {"obs": "x,z", "next_obs": "after,z"},
        {"obs": "x", "reward": "last", "terminated": "last"},
        {"obs": "x", "action": "action", "reward": "luck", "cost": "action"},
        {"obs": "x,can_0", "allowed": "can_0,can_1"},
    ],
    ids=str,
)
def test_roles_that_a_column_can_share(roles):
    assert len(import_dataset(episodes(5).assign(can_0=1, can_1=1), **roles)) == 30


COPIES = {
    "recoded action": ("action", lambda rows: rows.action.map({"call": 7, "mail": 2, "wait": 4})),
    "reworded action": ("action", lambda rows: rows.action.str.upper() + "!"),
    "one action's flag": ("action", lambda rows: rows.action == "wait"),
    "rescaled reward": ("reward", lambda rows: (100 - 3 * rows.reward).round(1)),
    "the reward's logarithm": ("reward", lambda rows: np.log(rows.reward + 9)),
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_feature_that_copies_the_action_or_reward_is_named(kind):
    role, copy = COPIES[kind]
    rows = decisions(actions=("call", "mail", "wait")).assign(leak=copy)
    options = {"obs": "x,leak", "horizon": 1, "categorical": "leak" if kind == "reworded action" else None}
    with pytest.raises(DataError, match=f"feature leak only restates the {role}"):
        import_dataset(rows, **options)
    assert len(import_dataset(rows, **options, trust="leak")) == 600


def test_copies_of_a_few_outcomes_of_a_dose_and_within_episodes(in_pieces):
    rows = decisions().assign(reward=np.arange(600) % 3, win=lambda r: r.reward == 2, loss=lambda r: r.reward == 0)
    with pytest.raises(DataError, match="features loss, win only restate the reward"):
        import_dataset(rows, obs="x,win,loss", horizon=1)
    with pytest.raises(DataError, match="grams only restates the action"):
        import_dataset(rows.assign(action=rows.x, grams=rows.x / 1000), obs="grams", horizon=1)
    episodes(reward=lambda rows: -rows.after).to_csv("log.csv", index=False)
    with pytest.raises(DataError, match="after only restates the reward"):
        import_dataset("log.csv", obs="after")


def test_a_state_may_settle_the_action_or_the_reward():
    rows = decisions().assign(size=np.arange(600) % 4, kind=lambda r: r["size"].map(dict(enumerate("abcd"))))
    for settled in (
        rows.assign(action=rows.x > 0),
        rows.assign(action=rows["size"].clip(1, 3)),
        rows.assign(reward=rows.x.abs()),
        rows.assign(reward=rows["size"] == 3),
        rows.assign(reward=10 * rows["size"] + (rows.action == "call")),
        rows.assign(reward=rows.x)[:8],
    ):
        assert import_dataset(settled, obs="x,size,kind", categorical="kind", horizon=1).usable.all()
    stages = episodes(length=2, reward=lambda rows: rows.luck).assign(late=lambda rows: rows.step == 1)
    assert len(import_dataset(stages.assign(action=stages.action * ~stages.late + 2 * stages.late), obs="late")) == 600


def treated(chance, count=1500, seed=0):
    rows = decisions(count, seed=seed).assign(p=chance)
    is_treated = np.random.default_rng([seed, 1]).random(count) < rows.p
    return rows.assign(action=np.where(is_treated, "drug", "none"), right=np.where(is_treated, rows.p, 1 - rows.p))


@pytest.mark.parametrize(
    "chance", [0.3, 0.6, 0.9, lambda rows: 1 / (1 + np.exp(-rows.x))], ids=["0.3", "0.6", "0.9", "by state"]
)
def test_the_chance_of_treatment_is_not_that_of_the_logged_action(cli, chance):
    rows = treated(chance)
    rows.to_csv("log.csv", index=False)
    refusal = cli("import", "log.csv", "out.parquet", "--obs", "x", "--horizon", 1, "--action-prob", "p")
    assert cli(*commands(refusal.err)[0]).status == 0
    logs = Memory.load("out.parquet")
    assert logs.extras["action_prob"] == pytest.approx(rows.right)
    assert not errors(logs)
    assert "contradicted_action_prob" in errors(logs.to_pandas().assign(action_prob=rows.p))


@pytest.mark.parametrize(("shares", "stated"), [([0.7, 0.3], 0.5), ([0.6, 0.2, 0.2], 1 / 3), ([0.8, 0.1, 0.1], 0.8)])
def test_other_chances_that_the_actions_contradict(shares, stated):
    rows = decisions().assign(action=np.random.default_rng(1).choice(len(shares), 600, p=shares), p=stated)
    with pytest.raises(DataError, match="Column p cannot be the chance"):
        import_dataset(rows, obs="x", horizon=1, action_prob="p")
    assert not errors(import_dataset(rows, obs="x", horizon=1, action_prob="p", trust="p"))


def test_chances_that_are_rounded_certain_or_held_pass():
    for chance in (0.5, 0.014, lambda rows: 1 / (1 + np.exp(-3 * rows.x)), lambda rows: 1.0 * (rows.x > 0)):
        rows = treated(chance, 20_000).assign(p=lambda rows: rows.right.round(2).clip(0.01))
        assert not errors(import_dataset(rows, obs="x", horizon=1, action_prob="p"))
    held = episodes(8, 40).assign(action=lambda rows: (rows.episode < 6) ^ (rows.step >= 30), p=0.5)
    assert not errors(import_dataset(held, obs="x", action_prob="p"))


@pytest.mark.parametrize(("column", "rows"), [("reward", [42]), ("reward", [42, 900]), ("x", [1499])])
def test_a_wild_value_is_named_and_can_be_vouched_for(cli, in_pieces, column, rows):
    table = decisions(1500)
    stored = import_dataset(table, obs="x", horizon=1).to_pandas()
    table.loc[rows, column] = stored.loc[rows, column.replace("x", "obs_x")] = 6000.5
    assert errors(stored) == {"wild_values": rows}
    table.to_csv("log.csv", index=False)
    refusal = cli("import", "log.csv", "out.parquet", "--obs", "x", "--horizon", 1)
    assert re.search(rf"Column {column} has a wild value at row {rows[0]} \(line {rows[0] + 2}\)", refusal.err)
    assert cli(*commands(refusal.err)[0]).status == cli("check", "out.parquet").status == 0


def test_large_rewards_that_are_real():
    rng, rows = np.random.default_rng(0), episodes(100, 10)
    once = rows.index == 509
    for reward in (
        once * 1e6,
        np.where(rows.index == 503, -100, rows.luck / 100),
        np.where(once, -73.5, 4 * rows.luck),
        (rows.luck < 0.05) * rng.lognormal(3, 1.5, 1000),
        *rng.lognormal(3, 2, (10, 1000)),
        *rng.pareto(1.2, (10, 1000)),
    ):
        assert not errors(import_dataset(rows.assign(reward=reward), obs="x", terminated="last"))
