"""Python in another process, to which some packages seem not to be installed."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def run_without(packages, *arguments, **environment):
    """Workers that it starts lack them too."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({packages!r}))")
        inherited = {name: value for name, value in os.environ.items() if name != "KERAS_BACKEND"}
        environment = inherited | {"PYTHONPATH": folder} | environment
        return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)


def run_under_jax(*arguments, **environment):
    done = run_without(["tensorflow"], *arguments, KERAS_BACKEND="jax", **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done
