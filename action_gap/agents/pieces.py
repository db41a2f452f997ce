"""The mathematics that the agents are made of, for building others. Importing it loads Keras."""

import action_gap.nn  # noqa: F401  (its settings must come before Keras loads)
from action_gap.agents.dpg import DpgGradients, DpgLearner, DpgLosses
from action_gap.agents.exploration import OrnsteinUhlenbeck
from action_gap.nn.curvature import assign_flat, conjugate_gradient, flatten, hessian_vector_product
from action_gap.nn.descent import polyak_average
from action_gap.nn.distributions import Categorical, Gaussian, clip_passing_gradient, squashed_gaussian
from action_gap.nn.episodes import Episodes
from action_gap.nn.traces import generalized_advantages, lambda_returns
from action_gap.nn.value_gradients import ValueGradients, value_gradients

__all__ = [
    "Categorical",
    "DpgGradients",
    "DpgLearner",
    "DpgLosses",
    "Episodes",
    "Gaussian",
    "OrnsteinUhlenbeck",
    "ValueGradients",
    "assign_flat",
    "clip_passing_gradient",
    "conjugate_gradient",
    "flatten",
    "generalized_advantages",
    "hessian_vector_product",
    "lambda_returns",
    "polyak_average",
    "squashed_gaussian",
    "value_gradients",
]
