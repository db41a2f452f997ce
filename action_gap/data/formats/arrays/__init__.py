"""Files of named arrays: D4RL, d3rlpy, NPZ and the reference pickle."""
