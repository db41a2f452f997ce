"""These are collected only when KERAS_BACKEND=jax. Otherwise a test in the folder above runs them so."""

import os

from action_gap.backends import current_backend

if current_backend() == "jax":
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
else:
    collect_ignore_glob = ["test_*.py"]
