"""The planner: max-Q iteration in a learned model of one step.

1. With more than 3 features, `screening` looks for the few that bear on the gap.
2. `modelling` fits a small network to the change of state, the reward and the ending. It learns the median outcome,
   which is exact for a deterministic system and is not spoiled by walls, unless the system turns out to be noisy.
3. `mesh` thins the logged states and short imagined episodes to one state for each small cell, and spreads each
   predicted next state over its neighbours. That makes a finite problem, which value iteration solves.
4. An action's value at any state is its reward in the model, plus the interpolated value of where it leads.

`trust` then checks that the planner suits the data. With `distill`, its checks still describe the planner.
"""
