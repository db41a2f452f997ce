"""Steps per second beside SBX and Stable-Baselines3 on Gymnasium's Pendulum-v1. Run it on an idle machine.

Usage: agents_speed.py [--quick] [CASE...]. Both sides get the same networks, batch and update schedule, each in a
process of its own. Neither is timed during its warm-up or while it compiles. --quick takes one turn and one peer.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial

from common import BACKENDS, medians_in_turns, peer_python, report, run_peer

INSTALLS = [["torch==2.13.0"], ["stable-baselines3==2.9.2", "sb3-contrib", "sbx-rl==0.28.0"]]
LIBRARIES = {"sbx": "SBX", "stable_baselines3": "Stable-Baselines3", "sb3_contrib": "sb3-contrib"}

REPLAY = {"hidden": [256, 256], "batch_size": 256, "envs": 1, "rollout": 1, "warmup": 256, "steps": 1000}
SMALL_REPLAY = {"hidden": [64, 64], "batch_size": 128, "envs": 1, "rollout": 8, "warmup": 256, "steps": 3000}
EACH_STEP = REPLAY | {"hidden": [64, 64], "steps": 3000}
PPO = {"hidden": [64, 64], "batch_size": 64, "envs": 4, "rollout": 1024, "epochs": 10, "baseline_epochs": 10}
TRPO = {"hidden": [64, 64], "batch_size": 128, "envs": 2, "rollout": 1024, "cg_steps": 10, "baseline_epochs": 10}
# The agent, its settings, its peers, and the least ratio to the fastest of them.
CASES = {
    "sac": ("sac", REPLAY, ["sbx", "stable_baselines3"], 1.3),
    "td3": ("td3", REPLAY, ["sbx", "stable_baselines3"], 1.3),
    "sac-rounds": ("sac", REPLAY | {"rollout": 8}, ["sbx", "stable_baselines3"], 1.5),
    "td3-rounds": ("td3", REPLAY | {"rollout": 8}, ["sbx", "stable_baselines3"], 1.5),
    "sac-small": ("sac", EACH_STEP, ["sbx"], 2.5),
    "td3-small": ("td3", EACH_STEP, ["sbx"], 2.5),
    "sac-small-rounds": ("sac", SMALL_REPLAY, ["sbx"], 2.5),
    "td3-small-rounds": ("td3", SMALL_REPLAY, ["sbx"], 2.5),
    "ppo": ("ppo", PPO | {"steps": 5 * 4096}, ["sbx", "stable_baselines3"], 2),
    "trpo": ("trpo", TRPO | {"steps": 10 * 2048}, ["sb3_contrib"], 2),
}


def own_rate(agent, settings, backend):
    """What `actiongap train` reports, which leaves out the warm-up and the first round."""
    untimed = settings.get("warmup", 0) + settings["envs"] * settings["rollout"]
    options = settings | {"steps": settings["steps"] + untimed, "hidden": ",".join(map(str, settings["hidden"]))}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "action_gap.cli", "train", agent, "Pendulum-v1", *flags, "--json"]
        command += ["--eval-episodes=0", f"--eval-every={options['steps']}", f"--out={folder}", f"--backend={backend}"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["steps_per_second"]


def compare(name, is_quick):
    agent, settings, peers, least = CASES[name]
    peers, turns = (peers[:1], 1) if is_quick else (peers, 3)
    python = peer_python("sb3", INSTALLS)
    works = {
        LIBRARIES[each]: partial(run_peer, python, "sb3_agents.py", each, agent, json.dumps(settings)) for each in peers
    }
    rates = medians_in_turns(
        works | {backend: partial(own_rate, agent, settings, backend) for backend in BACKENDS}, turns
    )
    print(f"{name}, in steps/s: " + ", ".join(f"{who} {rate:,.0f}" for who, rate in rates.items()))
    faster = max(BACKENDS, key=rates.get)
    return report(f"  Times the faster peer, on {faster}", rates[faster] / max(map(rates.get, works)), least=least)


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if word != "--quick"]
    results = [compare(name, "--quick" in sys.argv) for name in names or CASES]
    sys.exit(not all(results))
