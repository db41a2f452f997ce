"""Multi-step returns. Time is the first axis of every argument, [T, ...].

As in `Transitions`, `discount` is 0 at termination only, and `last` cuts the trace at either kind of ending.
So a truncated episode bootstraps from its own end state, and never from the episode that follows it.
"""

from typing import Any

from keras import ops

from action_gap.nn.runtime import Tensor


def lambda_returns(reward: Any, discount: Any, next_value: Any, last: Any, trace_decay: Any) -> Tensor:
    """The returns G [T, ...], with time as the first axis (Sutton and Barto 2018, section 12.8).

    G_t = r_t + discount_t ((1 - lambda_t) V(s_t+1) + lambda_t G_t+1), and the final step bootstraps.

    Args:
        reward: Rewards [T, ...].
        discount: A number, or one for each step. It is 0 where an episode terminates.
        next_value: The value of the state that each step reaches.
        last: True where an episode ends, in either way.
        trace_decay: Lambda: a number, or one for each step.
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
    """Generalized advantage estimates [T, ...], which are lambda-returns less the values (Schulman et al. 2016).

    Args:
        reward: Rewards [T, ...].
        discount: A number, or one for each step. It is 0 where an episode terminates.
        value: The value of the state that each step leaves.
        next_value: The value of the state that it reaches.
        last: True where an episode ends, in either way.
        trace_decay: Lambda: a number, or one for each step.
    """
    return lambda_returns(reward, discount, next_value, last, trace_decay) - value
