"""Wrote v1/predictions/, v1/unfinished/ and the runs in `FINISHED`. Run it with the Python of the release, 7a121e5.

It adds what is missing and rewrites nothing, so a later release must record into a folder of its own.
"""

import contextlib
import io
import itertools
import json
import shlex
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import action_gap
from action_gap.cli.main import run as run_command
from action_gap.experiments.workspace import Workspace

STORED = Path(__file__).resolve().parent / "v1"
DATASETS = {"swing.parquet": {"counterfactual": (), "balance": False}, "smooth.parquet": {"continuous": True}}

FIT = "--steps 12 --hidden 6 --batch-size 16 --holdout 0.25 --checkpoint-seconds 0"
TRAIN = "--steps 96 --hidden 6 --batch-size 16 --eval-episodes 0 --eval-every 96 --checkpoint-seconds 0"
OFF_POLICY, ON_POLICY = f"{TRAIN} --warmup 32 --replay-size 64", f"{TRAIN} --envs 2 --rollout 16"

# Each command, and the number of the checkpoint after which it is interrupted.
UNFINISHED = {
    "al": (f"fit swing.parquet --algo al {FIT}", 6),
    "bcq": (f"fit swing.parquet --algo bcq {FIT}", 8),
    "cql": (f"fit swing.parquet --algo cql {FIT}", 6),
    "pfqi": (f"fit swing.parquet --algo pfqi --irresolution auto --candidates 1,2 {FIT}", 8),
    "planner": (f"fit swing.parquet --algo planner --support 50 --gamma 0.8 {FIT}", 6),
    "bc": (f"fit swing.parquet --algo bc {FIT}", 6),
    "iql": (f"fit smooth.parquet --algo iql {FIT}", 6),
    "td3bc": (f"fit smooth.parquet --algo td3bc {FIT}", 6),
    "ddpg": (f"train ddpg pendulum {OFF_POLICY} --scale-observations", 5),
    "td3": (f"train td3 pendulum {OFF_POLICY} --noise-process ou", 5),
    "sac": (f"train sac pendulum {OFF_POLICY}", 5),
    "dpg": (f"train dpg pendulum {OFF_POLICY}", 5),
    "svg": (f"train svg pendulum {OFF_POLICY} --model-hidden 6", 5),
    "dqn": (f"train dqn cartpole {OFF_POLICY} --operator dau --scale-observations", 3),
    "ppo": (f"train ppo pendulum {ON_POLICY} --surrogate kl", 3),
    "trpo": (f"train trpo cartpole {ON_POLICY}", 3),
}
# Resumed runs that are also kept whole, as each stores its policy in a way that the others do not.
FINISHED = {
    "bc": "bc-discrete",
    "td3bc": "td3bc",
    "ddpg": "ddpg-scaled",
    "sac": "sac-dense",
    "svg": "svg",
    "dqn": "dqn-dau-scaled",
    "ppo": "ppo-continuous",
    "trpo": "trpo-discrete",
}


def command(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return run_command(shlex.split(line)), printed.getvalue()


def predictions(folder):
    policy, random = action_gap.load_policy(folder), np.random.default_rng(0)
    if policy.spec.features[0].categories:
        observations = np.arange(policy.spec.features[0].categories)
    else:
        observations = random.uniform(-1, 1, (6, len(policy.spec.features))).round(2)
    found = {"irresolution": policy.irresolution, "observations": observations.tolist()}
    found["actions"] = policy.act(observations).tolist()
    if isinstance(policy, action_gap.ValuePolicy):
        found["q_values"] = policy.q_values(observations).tolist()
    return found


def write_json(path, document):
    path.parent.mkdir(exist_ok=True)
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def keep(folder, name):
    shutil.copytree(folder, STORED / name, ignore=shutil.ignore_patterns("plots", "checkpoints", "*.parquet"))
    config = STORED / name / "config.json"
    config.write_text(config.read_text().replace(str(Path.cwd()), "/project"))


def record_unfinished(name, line, last_save):
    save, counts = Workspace.save, itertools.count(1)

    def save_then_stop(space, state):
        save(space, state)
        if next(counts) == last_save:
            raise KeyboardInterrupt

    line += " --out run"
    with mock.patch.object(Workspace, "save", save_then_stop):
        assert command(line)[0] == 1
    assert Path(".run.unfinished/state.npz").exists()
    ignored = shutil.ignore_patterns("plots", *DATASETS)
    shutil.make_archive(STORED / "unfinished" / name, "zip", shutil.copytree(".", f"../{name}-stop", ignore=ignored))
    status, printed = command(f"{line} --resume --json")
    assert status == 0
    answers = {"command": line, "printed": json.loads(printed), **predictions("run")}
    write_json(STORED / "unfinished" / f"{name}.json", answers)
    if name in FINISHED:
        keep("run", FINISHED[name])


def own_network(inputs, outputs):
    import keras

    layers = [keras.layers.Dense(5, "gelu"), keras.layers.LayerNormalization(), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input((inputs,)), *layers])


def record_others():
    online = {"steps": 24, "warmup": 16, "hidden": (6,), "batch_size": 8, "eval_episodes": 0, "eval_every": 24}
    makers = {
        "td3-own-network": lambda: action_gap.train("td3", "pendulum", actor_network=own_network, **online),
        "dqn-own-network": lambda: action_gap.train("dqn", "cartpole", critic_network=own_network, **online),
        "table-fitted": lambda: action_gap.fit(action_gap.generate("FrozenLake-v1", 60), algo="tabular"),
    }
    for name, make in makers.items():
        if not (STORED / name).exists():
            keep(make().path, name)


def main():
    (STORED / "unfinished").mkdir(exist_ok=True)
    for name, options in DATASETS.items():
        if not (path := STORED / "unfinished" / name).exists():
            action_gap.generate("pendulum", 4, **options).save(path)
    for name, (line, last_save) in UNFINISHED.items():
        if not (STORED / "unfinished" / f"{name}.json").exists():
            Path(name).mkdir()
            with contextlib.chdir(name):
                for dataset in DATASETS:
                    shutil.copy(STORED / "unfinished" / dataset, dataset)
                record_unfinished(name, line, last_save)
    record_others()
    for config in STORED.glob("*/config.json"):
        if not (path := STORED / "predictions" / f"{config.parent.name}.json").exists():
            write_json(path, predictions(config.parent))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
