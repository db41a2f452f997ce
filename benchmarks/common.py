"""What the benchmarks share: peers in their own environments, and results printed beside their targets."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PUBLIC_DATA = Path(os.environ.get("ACTIONGAP_TEST_DATA", "../shared/data")).resolve()
BACKENDS = ("tensorflow", "jax")
# Peers conflict with each other and with this project. Each inner list is one `pip install`.
PEERS = {
    "d3rlpy": [["torch==2.13.0"], ["d3rlpy==2.8.1"]],
    "minari": [["minari[create,hdf5]==0.5.4", "pillow"]],
    "econml": [["econml==0.17.1"]],
}
# A child's peak memory starts at its parent's size, so a small process stands between.
_MEASURING = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"


def peer_python(name: str, installs: Sequence[Sequence[str]] | None = None) -> Path:
    """The interpreter of a peer's environment, which is made on first use under ACTIONGAP_PEERS."""
    home = Path(os.environ.get("ACTIONGAP_PEERS", HERE / ".peers"), name).resolve()
    python = home / "bin" / "python"
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        for packages in installs or PEERS[name]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (home / "ready").touch()
    return python


def run_peer(python: Path, script: str, *arguments: Any) -> Any:
    """Run `peers/<script>`, and return the JSON on the last line that it prints."""
    command = [python, HERE / "peers" / script, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def command(*arguments: Any, **environment: str) -> tuple[Any, float, float]:
    """Run a whole `actiongap` command: its JSON, its seconds and its peak gigabytes."""
    start, words = time.perf_counter(), [sys.executable, "-c", _MEASURING, *command_words(*arguments)]
    printed = subprocess.run(words, stdout=subprocess.PIPE, env=os.environ | environment, text=True).stdout
    document, _, kilobytes = printed.rstrip().rpartition("\n")
    return json.loads(document), time.perf_counter() - start, int(kilobytes) / 1e6


def release_seconds(commit: str, *arguments: Any) -> float:
    """Of a whole command of an earlier release, with this environment's libraries."""
    if not (folder := Path(f"release-{commit}").resolve()).exists():
        folder.mkdir()
        archive = subprocess.check_output(["git", "archive", commit, "action_gap", "cli"], cwd=HERE.parent)
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        (folder / "cli").rename(folder / "action_gap/cli")
    return command(*arguments, PYTHONPATH=str(folder))[1]


def command_words(*arguments: Any) -> list[str]:
    return [sys.executable, "-m", "action_gap.cli", *map(str, arguments), "--json"]


def run_parts(*parts: Callable[[], Iterable[bool]]) -> None:
    """Run the parts named on the command line, or all, in an empty folder. The status is 1 if a target is missed."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"There is no part {', '.join(unknown)}. Choose from: {', '.join(by_name)}.")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        results = [met for name in sys.argv[1:] or by_name for met in by_name[name]()]
    sys.exit(not all(results))


def median_seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]


def medians_in_turns(works: dict[str, Callable[[], float]], repeats: int = 3) -> dict[str, float]:
    """Of what each returns. They take turns, so that a busy spell slows all alike."""
    turns = [[work() for work in works.values()] for _ in range(repeats)]
    return dict(zip(works, map(statistics.median, zip(*turns, strict=True)), strict=True))


def report(what: str, value: float, *, least: float | None = None, most: float | None = None) -> bool:
    """Print a measurement beside its target, and return whether it is met."""
    met = (least is None or value >= least) and (most is None or value <= most)
    bounds = [f"{word} {bound:g}" for word, bound in (("at least", least), ("at most", most)) if bound is not None]
    print(f"{what}: {value:.4g}" + (f" ({' and '.join(bounds)}: {'met' if met else 'MISSED'})" if bounds else ""))
    sys.stdout.flush()
    return met
