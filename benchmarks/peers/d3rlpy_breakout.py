"""d3rlpy's DiscreteCQL on small pictures: FILE SEED UPDATES BATCH WEIGHTS.

FILE has the arrays of an `MDPDataset`, with channels first. The network is ours for a grid: 16 filters of 3 x 3, and
128 units. All else is d3rlpy's default. It prints its speed, and writes its network to the file WEIGHTS, so that both
sides can play in one simulator.
"""

import json
import sys
import time

import d3rlpy
import numpy as np

WARM_UP = 20

seed, updates, batch = map(int, sys.argv[2:5])
d3rlpy.seed(seed)
arrays, times = dict(np.load(sys.argv[1])), []
encoder = d3rlpy.models.PixelEncoderFactory(filters=[[16, 3, 1]], feature_size=128)
learner = d3rlpy.algos.DiscreteCQLConfig(batch_size=batch, encoder_factory=encoder).create(device="cpu:0")
learner.fit(
    d3rlpy.dataset.MDPDataset(**arrays),
    n_steps=updates,
    n_steps_per_epoch=updates,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
    callback=lambda *_: times.append(time.perf_counter()),
)
states = arrays["observations"][:1000]
layers = [value.numpy() for value in learner.impl.q_function.state_dict().values()]
np.savez(sys.argv[5], *layers, states=states, actions=learner.predict(states))
print(json.dumps({"updates_per_second": (len(times) - 1 - WARM_UP) / (times[-1] - times[WARM_UP])}))
