"""What `--help` says of each command: the job that it serves, how its options are grouped, and examples."""

from collections.abc import Mapping
from typing import NamedTuple


class Page(NamedTuple):
    """`groups` has each heading's flags, without their dashes. `examples` has the command for each purpose.

    A flag that it does not list goes by `SHARED_GROUPS`, or else under the learners or agents that have it.
    """

    summary: str
    examples: Mapping[str, str]
    groups: Mapping[str, str] = {}


_DATA = "datasets/pendulum_train.parquet"
_TRIAL = "trial.parquet --obs age,sex,weight --action treated --reward gain --horizon 1"
_CURVE = "fit datasets/mine_train.parquet --eval-every 2000 --env my_envs:make"
START = {
    "See what it does, in about a minute": "demo",
    "From a table with a row for each person, to what the treatment adds": (
        f"import trial.csv {_TRIAL}\ngaps trial.parquet"
    ),
    "From an environment, to a policy, its learning curve and its scores": (
        "gen-dataset pendulum\nfit --irresolution 10 --eval-every 2000\neval"
    ),
}

_MAIN = "Main options"
SHARED_GROUPS = {
    "How the file is written": "sheet encoding separator decimal date-format names totals case",
    "Where it runs": "device backend workers threads gpus scheduler max-memory",
    "Output": "out name force resume checkpoint-seconds json",
    "General": "seed help",
}

_GET_LOGS = {
    "import": Page(
        "Make a dataset of your table, or another tool's files.",
        {
            "List a table's columns, with a command to fill in": "import trial.dta",
            "A row for each person, some with blanks; then the treatment's effect": (
                f"import trial.dta {_TRIAL} --drop-incomplete\ngaps trial.parquet"
            ),
            "Several rows for each machine, one for each day": (
                "import log.csv log.parquet --episode machine --step day --obs 'sensor_*' --action work --cost spent"
            ),
        },
        {
            _MAIN: "obs action reward horizon episode step drop-incomplete",
            "Features": "categorical missing history next-obs",
            "Rewards": "cost weights outcome reference-returns",
            "Actions": "discrete bounds action-prob prob-of allowed next-allowed",
            "What a row stands for": "cluster count stage episode-per-file",
            "Order and time": "order duration time time-unit resample ignore-gaps",
            "Rewards or actions logged on another row": "shift-rewards shift-actions unshifted",
            "How episodes end": "terminated truncated done ends",
            "Repeating or overruling an import": "like trust",
        },
    ),
    "gen-dataset": Page(
        "Make datasets by playing an environment.",
        {
            "The reference logs of a pendulum": "gen-dataset pendulum",
            "Logs of what make() in ./my_envs.py returns, and then a learning curve": (
                f"gen-dataset my_envs:make --name mine\n{_CURVE}"
            ),
        },
        {
            _MAIN: "episodes eval-episodes behaviour env-kwargs",
            "How actions are chosen": "hold epsilon noise bins continuous balance",
            "What else is recorded": "counterfactual reference-returns",
        },
    ),
    "info": Page("Summarise a dataset.", {"With a picture": f"info {_DATA} --plot"}, {_MAIN: "plot"}),
    "check": Page("List a dataset's faults.", {"Before a fit": f"check {_DATA}"}),
}
_GET_ANSWERS = {
    "gaps": Page(
        "Report what each action adds, for whom, and how surely.",
        {
            "The effect of treatment 1, against 0": "gaps trial.parquet --versus 0",
            "Who should get it, if only a fifth can": "gaps trial.parquet --budget 1=0.2",
        },
        {
            _MAIN: "versus compare budget level",
            "Decisions over time": "gamma irresolution bins",
            "Judging state by state": "members algo",
            "Held-out data": "eval-dataset holdout",
        },
    ),
    "predict": Page(
        "Score new rows with a run.",
        {"Add the advice to next month's table": "predict runs/trial-gaps next.csv scored.csv"},
        {_MAIN: "level tolerance"},
    ),
}
_EXPERIMENT = {
    "fit": Page(
        "Learn a policy from a dataset.",
        {
            "Hold each action for 10 steps, and judge the result": f"fit {_DATA} --irresolution 10\neval",
            "Let it choose the learner": f"fit {_DATA} --algo auto",
            "A learning curve in your own environment, which must be named again": _CURVE,
        },
        {
            _MAIN: "algo steps irresolution gamma members",
            "The learning curve": "eval-every env env-kwargs eval-episodes truth oracle rollouts rollout-states",
            "The data": "eval-dataset holdout frames bins mixed min-support",
            "Training": "batch-size lr hidden guards preset",
        },
    ),
    "eval": Page(
        "Judge runs by their returns, gaps and errors.",
        {
            "The newest run": "eval",
            "Two runs side by side, ranked from the logs alone": "eval runs/fqi runs/cql --ope",
            "In your own environment, which must be named again": "eval --env my_envs:make",
        },
        {
            _MAIN: "dataset env env-kwargs episodes",
            "From the logs alone": "ope ope-steps validate cautious",
            "Against true values": "truth oracle rollouts rollout-states tolerance",
            "Output": "plots residuals",
        },
    ),
    "train": Page(
        "Train an agent online, in an environment.",
        {
            "Soft actor-critic": "train sac pendulum",
            "And keep every step as a dataset": "train dqn cartpole --record datasets/cartpole_train.parquet",
        },
        {
            _MAIN: "steps gamma irresolution env-kwargs eval-every eval-episodes",
            "Training": "envs rollout batch-size lr schedule hidden activation scale-observations",
            "Output": "record tensorboard",
        },
    ),
    "oracle": Page(
        "Solve a built-in task for its true values.",
        {"The best that holding each action for 10 steps can do": "oracle pendulum --irresolution 10\neval"},
        {_MAIN: "irresolution gamma env-kwargs", "Tasks solved on a grid": "grid bins torques"},
    ),
    "sweep": Page(
        "Run a study file's grid of fits.",
        {"List its cells": "sweep study.toml --dry-run", "Run them, and draw the results": "sweep study.toml\nreport"},
        {_MAIN: "dry-run"},
    ),
    "report": Page("Draw a study's results as one page.", {"Of study.toml": "report runs/study"}),
}
_HANDLE_FILES = {
    "downsample": Page(
        "Join steps into longer decisions.",
        {"One row for each 10 steps": f"downsample {_DATA} coarse.parquet --irresolution 10 --gamma 0.99"},
        {_MAIN: "irresolution gamma mixed reduce"},
    ),
    "split": Page(
        "Deal a dataset's episodes into two.",
        {"Hold out a fifth": "split log.parquet log_train.parquet log_eval.parquet"},
        {_MAIN: "fraction"},
    ),
    "merge": Page("Join like datasets.", {"Two months": "merge may.parquet june.parquet both.parquet"}),
    "export": Page(
        "Write a dataset for Minari, D4RL or a spreadsheet.",
        {"As a table": f"export {_DATA} pendulum.csv", "For Minari": f"export {_DATA} pendulum-v0 --format minari"},
        {_MAIN: "format"},
    ),
    "export-policy": Page(
        "Write a policy as a SavedModel or for ONNX.",
        {"As a SavedModel": "export-policy runs/fqi model", "For ONNX": "export-policy runs/fqi policy.onnx"},
        {_MAIN: "format"},
    ),
}
_SET_UP = {
    "demo": Page("Run a small example, from logs to a report.", {"Again, over the last one": "demo --force"}),
    "devices": Page(
        "List and check the CPUs, GPUs and TPUs.", {"Before you trust a GPU": "devices --check"}, {_MAIN: "check"}
    ),
    "completion": Page(
        "Print the script for Tab completion in your shell.",
        {
            "For bash. Source the file in ~/.bashrc": "completion bash > ~/.actiongap.bash",
            "For zsh. Source the file in ~/.zshrc, after compinit": "completion zsh > ~/.actiongap.zsh",
            "For fish": "completion fish > ~/.config/fish/completions/actiongap.fish",
        },
    ),
}
JOBS = {
    "Get logs": _GET_LOGS,
    "Find what to change, and apply it": _GET_ANSWERS,
    "Run experiments": _EXPERIMENT,
    "Reshape and hand over": _HANDLE_FILES,
    "Set up": _SET_UP,
}
# Each is the `command` of the module with that name.
COMMANDS = {name: page for pages in JOBS.values() for name, page in pages.items()}
