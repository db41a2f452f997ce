"""EconML's causal forest on one-step logs: its estimate of the second action's lead, and the 95% interval."""

import json
import sys
import time
import warnings

import numpy as np
from econml.dml import CausalForestDML

warnings.simplefilter("ignore", FutureWarning)
logs, started = np.load(sys.argv[1]), time.perf_counter()
forest = CausalForestDML(discrete_treatment=True, n_estimators=400, random_state=int(sys.argv[2]))
forest.fit(logs["rewards"], logs["actions"], X=logs["observations"])
low, high = forest.effect_interval(logs["probes"], alpha=0.05)
found = {"lead": forest.effect(logs["probes"]), "low": low, "high": high}
print(json.dumps({name: each.tolist() for name, each in found.items()} | {"seconds": time.perf_counter() - started}))
