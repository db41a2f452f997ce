import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.linalg  # noqa: F401  (threadpool_limits reaches only the libraries that are loaded)
from hypothesis import settings
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import action_gap
import action_gap.nn  # its settings must precede any test's own import of TensorFlow
from action_gap.backends import THREAD_VARIABLES, current_backend
from action_gap.cli.main import run

# The tests' networks are tiny, and pytest-xdist already fills the cores.
for name in THREAD_VARIABLES:
    os.environ.setdefault(name, "1")
# They run so briefly that good machine code costs more than it saves. XLA_FLAGS="" compiles as for a user.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
)
# Idle threads of NumPy's linear algebra spin, on the core of another worker.
threadpool_limits(1)

gc.set_threshold(100_000)  # as the command line does

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow") and current_backend() != "tensorflow":
        pytest.skip("it is written with tf.*, or is about TensorFlow")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTIONGAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Every test runs in a folder of its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def blank_curves():
    """Drawing a fit's curves takes as long as a tiny fit. The tests of plots/ draw them, under another name."""
    draw = Figure.savefig

    def savefig(figure, place, **how):
        is_curve = getattr(place, "name", None) in ("loss.png", "learning.png")
        return place.touch() if is_curve else draw(figure, place, **how)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", savefig)
        yield


@pytest.fixture
def blank_plots(monkeypatch):
    """For tests that evaluate or report, and look at no plot."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **how: how or Path(path).touch())


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("ACTIONGAP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ACTIONGAP_TEST_DATA does not name the folder of public datasets")
    return Path(folder)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """`cli("info", path, "--json")` runs a command in this process."""

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def pendulum_files(tmp_path_factory):
    """Paths of a small training and held-out pair from the reference recipe."""
    folder = tmp_path_factory.mktemp("pendulum")
    return list(action_gap.generate_dataset("pendulum", out=folder, episodes=12, eval_episodes=6))


@pytest.fixture(scope="session")
def pendulum(pendulum_files):
    return action_gap.Memory.load(pendulum_files[0])


@pytest.fixture(scope="session")
def quick_run(pendulum_files, tmp_path_factory):
    """Advantage learning at irresolution 10, fitted briefly. Tests must not change it."""
    options = {"algo": "al", "irresolution": 10, "gamma": 0.9, "steps": 300, "hidden": (16,)}
    return action_gap.fit(pendulum_files[0], out=tmp_path_factory.mktemp("quick") / "run", **options)


@pytest.fixture(scope="session")
def coarse_oracle(tmp_path_factory):
    return action_gap.oracle("pendulum", irresolution=10, gamma=0.9, grid=32, out=tmp_path_factory.mktemp("oracle"))


@pytest.fixture
def lake():
    """Files of random walks on a lake that does not slip, which cover every state and action."""
    options = {"episodes": 1500, "eval_episodes": 30, "env_kwargs": {"is_slippery": False}}
    return list(action_gap.generate_dataset("FrozenLake-v1", name="lake", **options))


@pytest.fixture(scope="session")
def plant():
    """A maintenance log. Service pays above a wear of 50, and earlier at the North site."""
    rng, rows = np.random.default_rng(0), 1200
    wear, site = rng.uniform(0, 100, rows).round(1), rng.choice(["North", "South", "East end"], rows)
    decision = rng.choice(["run on", "service"], rows)
    columns = {
        "Machine": np.repeat([f"M{number}" for number in range(rows // 6)], 6),
        "Day": np.tile(pd.date_range("2026-01-01", periods=6).strftime("%Y-%m-%d"), rows // 6),
        "Wear (%)": wear,
        "Site": site,
        "Decision": decision,
        "Profit": np.where(decision == "service", 50, 100 - wear - 20 * (site == "North")).round(1),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="session")
def roles():
    names = {"episode": "Machine", "step": "Day", "action": "Decision", "reward": "Profit"}
    return names | {"obs": "Wear (%),Site", "categorical": "Site"}
