"""TensorFlow reads its settings once, so they must come first whatever loads it."""

import subprocess
import sys

LOADING_EACH_KIND = """
import sys
from action_gap.runs.storage import POLICY_KINDS

class Stop:
    def find_spec(self, name, *rest):
        if name == "keras":
            raise SystemExit

sys.meta_path.insert(0, Stop())
for kind in POLICY_KINDS.built_in:
    for name in [name for name in sys.modules if name.startswith(("action_gap.nn", "action_gap.offline.model"))]:
        del sys.modules[name]
    try:
        POLICY_KINDS[kind]
    except SystemExit:
        print(kind, "action_gap.nn.runtime" in sys.modules)
"""


def test_no_stored_policy_loads_keras_before_the_runtime_has_made_its_settings():
    done = subprocess.run([sys.executable, "-c", LOADING_EACH_KIND], capture_output=True, text=True, check=True)
    assert "model True" in done.stdout
    assert "False" not in done.stdout
