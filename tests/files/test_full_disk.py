import subprocess
import sys
from pathlib import Path

import pytest

# In a process of its own, as the failure that this guards against is a crash.
SCRIPT = """
import resource, sys
from action_gap import DataError, Memory, export_dataset

memory = Memory.load(sys.argv[1]).split(0.25)[1]
for name, format in (("kept-v0", "minari"), ("kept.h5", "d4rl"), ("kept.csv", "csv")):
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    export_dataset(memory, name, format=format)
    for size in (50, 1000, 5000, 20 * 512, 20 * 1024, 40_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        for out in (name, f"new/{name}"):
            try:
                export_dataset(memory, out, format=format, force=True)
            except DataError as error:
                print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_an_export_that_cannot_grow_is_an_error_and_leaves_the_older_one(cli, pendulum_files):
    ended = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", SCRIPT, pendulum_files[0]], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    assert [line.rpartition(": ")[2] for line in ended.stdout.splitlines()] == ["File too large."] * 36
    assert sorted(path.name for path in Path().iterdir()) == ["kept-v0", "kept.csv", "kept.h5"]
    for name in ("kept-v0", "kept.h5"):
        assert cli("import", name, f"{name}.parquet").status == 0
