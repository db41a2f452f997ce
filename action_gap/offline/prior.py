"""A prior on a value network's weights, which counts for more the noisier and the fewer the rows are.

With Gaussian errors of variance s^2 on N rows, and weights of precision k, the likeliest weights minimise the mean
squared error plus (s^2 / N) k |w|^2. The batch's own loss stands in for s^2.
"""

from typing import Any

from keras import ops

from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import CategoricalValuePolicy

# The first layer's precision grows with the features, so that a unit's input has one spread however many there are.
_PRECISION_PER_FEATURE, _LATER_PRECISION = 100.0, 5.0
# The linear part is drawn towards 0 as if by this many rows for each feature.
_LINEAR_ROWS_PER_FEATURE = 5.0
# Any stronger, and it would keep the errors of a small, exact table too large for them ever to weaken it.
_FEWEST_ROWS = 1_000


def prior_penalty(model: CategoricalValuePolicy, loss: Tensor, rows: int) -> Tensor:
    """What to add to a batch's `loss`, for a model with a `linear` part that learns from that many `rows`."""
    features = len(model.spec.features)
    layers: list[Any] = [*model.dense, model.linear]
    first, *later, linear = (ops.sum(ops.square(layer.kernel)) for layer in layers)
    weighed = _PRECISION_PER_FEATURE * features * first + _LATER_PRECISION * sum(later)
    return (ops.stop_gradient(loss) * weighed + _LINEAR_ROWS_PER_FEATURE * features * linear) / max(rows, _FEWEST_ROWS)
