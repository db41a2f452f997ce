import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path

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
