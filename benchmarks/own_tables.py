"""Logs as they come: irregular durations, a hidden speed, and the memory that `predict` needs."""

import warnings
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
import pandas as pd
from common import command, report, run_parts

import action_gap

warnings.simplefilter("ignore", action_gap.ActionGapWarning)


def durations() -> Iterator[bool]:
    """Either action swaps the two states. From 0, they pay 1 in 0.5 hours or 3 in 4. From 1, 0 in 1 or 2 in 2.5."""
    state, action = np.arange(10_000) % 2, np.random.default_rng(0).integers(2, size=10_000)
    pays, hours = np.array([[1, 3], [0, 2]]), np.array([[0.5, 4], [1, 2.5]])
    table = pd.DataFrame({"s": state, "next": 1 - state, "action": action, "reward": pays[state, action]})
    roles = {"obs": "s", "next_obs": "next", "categorical": "s", "duration": "hours"}
    logs = action_gap.import_dataset(table.assign(hours=hours[state, action]), **roles, horizon=20)
    first = (1 + 0.8**0.5 * 2) / (1 - 0.8**3)
    truth = pays + 0.8**hours * np.array([[2 + 0.8**2.5 * first], [first]])
    for algo in ("fqi", "trees", "model", "tabular"):
        policy = action_gap.learn(logs, algo=algo, gamma=0.8)
        yield report(f"{algo}: largest relative error", np.abs(policy.q_values([0, 1]) / truth - 1).max(), most=0.02)
    (result,) = action_gap.evaluate(policy, dataset=logs, ope=True)
    yield report("FQE: relative error", abs(result["fqe_value"] / first - 1), most=0.02)


def history() -> Iterator[bool]:
    """The default Pendulum logs without their speed. The policy plays 100 episodes from tables of their last rows."""
    logs = action_gap.generate("pendulum", 250).to_pandas()
    table = logs[["episode", "step", "obs_cos_theta", "obs_sin_theta", "reward"]].assign(action=4.0 * logs.action - 2)
    for steps in (None, 2):
        policy = action_gap.learn(action_gap.import_dataset(table, obs="obs_*", history=steps))
        envs, past, returns = [gym.make("Pendulum-v1") for _ in range(100)], [], np.zeros(100)
        seen = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
        for step in range(200):
            now = pd.DataFrame(
                {"episode": range(100), "step": step, "obs_cos_theta": seen[:, 0], "obs_sin_theta": seen[:, 1]}
            )
            actions = policy.act(pd.concat([*past[-2:], now]))[-100:]
            past.append(now.assign(action=actions))
            outcomes = [env.step(np.float32([action])) for env, action in zip(envs, actions, strict=True)]
            seen, returns = np.array([each[0] for each in outcomes]), returns + [each[1] for each in outcomes]
        yield report(f"return with --history {steps}", returns.mean(), least=-200 if steps else None)


def memory() -> Iterator[bool]:
    rng = np.random.default_rng(0)
    columns = {"id": np.arange(10**6), "x": rng.normal(size=10**6).round(4), "site": rng.choice(["a", "b"], 10**6)}
    rows = pd.DataFrame(columns)
    logs = rows[:5000].assign(action=rng.integers(2, size=5000), reward=lambda table: table.x * table.action)
    logs = action_gap.import_dataset(logs, obs="x,site", categorical="site", horizon=1, ends="terminated")
    run, gigabytes = action_gap.fit(logs, steps=200, hidden=[8]), {}
    for millions in (1, 10):
        for number in range(millions):
            rows.to_csv(f"{millions}.csv", index=False, mode="a", header=not number)
        pd.concat([rows] * millions).to_parquet(f"{millions}.parquet", index=False)
        for form in ("csv", "parquet"):
            _, _, gigabytes[millions, form] = command("predict", run, f"{millions}.{form}", "out.parquet", "--force")
    for form in ("csv", "parquet"):
        what = f"predict from {form}: memory for 10 million rows, over {gigabytes[1, form]:.2f} GB for 1 million"
        yield report(what, gigabytes[10, form] / gigabytes[1, form], most=1.5)


if __name__ == "__main__":
    run_parts(durations, history, memory)
