"""d3rlpy's DQN and CQL on arrays of logs: FILE GAMMA SEED UPDATES. It prints their action values at the file's probes.

Its defaults are for Atari: they would move the target network twice in all, with batches of 32. These settings give it
the network, batch and number of updates that fqi has, and standardised observations.
"""

import json
import sys

import d3rlpy
import numpy as np

arrays, gamma, seed, updates = dict(np.load(sys.argv[1])), float(sys.argv[2]), *map(int, sys.argv[3:])
probes, found = arrays.pop("probes"), {}
dataset = d3rlpy.dataset.MDPDataset(**arrays)
for name, config in {"DQN": d3rlpy.algos.DQNConfig, "CQL": d3rlpy.algos.DiscreteCQLConfig}.items():
    d3rlpy.seed(seed)
    learner = config(
        gamma=gamma,
        batch_size=256,
        learning_rate=1e-3,
        target_update_interval=100,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64, 64]),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    ).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(dataset, n_steps=updates, n_steps_per_epoch=updates, **quiet)
    by_action = [learner.predict_value(probes, np.full(len(probes), action)) for action in range(learner.action_size)]
    found[name] = np.transpose(by_action).tolist()
print(json.dumps(found))
