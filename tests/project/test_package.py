import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from builders import PROJECT, small_logs, small_mdp

import action_gap


def test_the_wheel_lists_every_package():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    found = {".".join(path.parent.relative_to(PROJECT).parts) for path in PROJECT.glob("action_gap/**/*.py")}
    assert set(project["tool"]["setuptools"]["packages"]) == found | {"action_gap.cli"}
    assert project["project"]["version"] == action_gap.__version__


def test_the_sample_is_what_its_readme_says():
    sample, fresh = (
        action_gap.Memory.load(PROJECT / "datasets/pendulum_sample.parquet"),
        action_gap.generate("pendulum", 4),
    )
    np.testing.assert_array_equal(sample.actions, fresh.actions)
    np.testing.assert_allclose(sample.observations, fresh.observations, atol=1e-4)


@pytest.mark.ci
def test_dataset_commands_never_load_tensorflow():
    script = """
import sys
from action_gap.cli.guide import COMMANDS
from action_gap.cli.main import run
commands = [["--help"], *([name, "--help"] for name in COMMANDS)]
commands += [["gen-dataset", "pendulum", "--episodes", "2", "--eval-episodes", "0"]]
commands += [[name, "datasets/pendulum_train.parquet"] for name in ("info", "check")]
assert [run(command) for command in commands] == [0] * len(commands)
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.slow
def test_a_fit_compiled_as_for_a_user_is_exact_and_prints_its_json_and_nothing_else(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    small_logs().save("logs.parquet")
    line = "fit logs.parquet --gamma 0.7 --hidden 32 --steps 3000 --trace-every 3000 --batch-size 32 --polyak 0.1"
    arguments = [*line.split(), "--eval-dataset", "logs.parquet", "--json"]
    done = subprocess.run([sys.executable, "-m", "action_gap.cli", *arguments], capture_output=True, text=True)
    assert done.stderr == ""
    values = action_gap.load_policy(json.loads(done.stdout)["run"]).q_values(range(4))
    np.testing.assert_allclose(values, action_gap.tabular.solve(small_mdp(0.7)), atol=0.01)
