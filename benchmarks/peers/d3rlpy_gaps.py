"""d3rlpy's DQN and CQL on arrays of logs: FILE GAMMA SEED UPDATES. It prints their action values at the probes."""

import json
import sys

import d3rlpy
import numpy as np
from d3rlpy_learners import fitted

arrays, gamma, seed, updates = dict(np.load(sys.argv[1])), float(sys.argv[2]), *map(int, sys.argv[3:])
probes, found = arrays.pop("probes"), {}
for name, config in {"DQN": d3rlpy.algos.DQNConfig, "CQL": d3rlpy.algos.DiscreteCQLConfig}.items():
    learner = fitted(config, arrays, gamma, seed, updates)
    by_action = [learner.predict_value(probes, np.full(len(probes), action)) for action in range(learner.action_size)]
    found[name] = np.transpose(by_action).tolist()
print(json.dumps(found))
