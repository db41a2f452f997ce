"""Multi-step returns. Time is the first axis of every argument, [T, ...].

As in `Transitions`, `discount` is 0 at termination only, and `last` cuts the trace at either kind of ending.
So a truncated episode bootstraps from its own end state, and never from the episode that follows it.
"""

from typing import Any

from keras import ops

from action_gap.nn.runtime import Tensor


def lambda_returns(reward: Any, discount: Any, next_value: Any, last: Any, trace_decay: Any) -> Tensor:
    """G_t = r_t + discount_t ((1 - lambda_t) V(s_t+1) + lambda_t G_t+1) (Sutton and Barto 2018, section 12.8).

    `discount` and `trace_decay` (lambda) are numbers or have a value for each step. The final step bootstraps.
    """
    # Python's own numbers have no precision to keep, and arrays keep theirs.
    reward = ops.convert_to_tensor(reward, "float64" if "float64" in str(getattr(reward, "dtype", "")) else "float32")
    discount, next_value, trace_decay = (
        ops.broadcast_to(ops.convert_to_tensor(part, reward.dtype), ops.shape(reward))
        for part in (discount, next_value, trace_decay)
    )
    trace_decay = ops.where(last, ops.zeros_like(reward), trace_decay)
    own, carried = reward + discount * (1 - trace_decay) * next_value, discount * trace_decay

    def step_back(later: Tensor, step: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        now = step[0] + step[1] * later
        return now, now

    return ops.scan(step_back, next_value[-1], (own, carried), reverse=True)[1]


def generalized_advantages(
    reward: Any, discount: Any, value: Any, next_value: Any, last: Any, trace_decay: Any
) -> Tensor:
    """GAE (Schulman et al. 2016), which is the lambda-return less the value."""
    return lambda_returns(reward, discount, next_value, last, trace_decay) - value
