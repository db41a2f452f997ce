"""d3rlpy's DQN on arrays of logs: FILE ENVIRONMENT SEED EPISODES. It prints its policy's mean return."""

import sys

import d3rlpy
import numpy as np
from d3rlpy_learners import fitted
from playing import mean_return

path, env, seed, episodes = sys.argv[1:]
learner = fitted(d3rlpy.algos.DQNConfig, dict(np.load(path)), 0.99, int(seed))
print(mean_return(learner.predict, env, int(episodes)))
