"""The `model` learner: a stochastic model of one step, and a value network trained inside it."""
