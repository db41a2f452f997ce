"""Stochastic value gradients (Heess et al. 2015): the backward recursion along trajectories that really happened."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops

from action_gap.errors import UsageError
from action_gap.nn.episodes import Episodes, same_shape, steps_as_rows, swap_batch_and_time
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.gradients import gradients, pull_back


class ValueGradients(NamedTuple):
    """What `value_gradients` returns.

    Attributes:
        parameters: The gradient of the mean return for each parameter.
        start_state: The gradient [B, D] of each rollout's return for its start state.
    """

    parameters: list[Tensor]
    start_state: Tensor


def value_gradients(
    policy: Callable[[Tensor], Tensor],
    dynamics: Callable[[Tensor, Tensor], Tensor],
    reward: Callable[[Tensor, Tensor, Tensor], Tensor],
    parameters: Sequence[Any],
    rollouts: Episodes,
    *,
    bounds: tuple[Any, Any] | None = None,
    final_value: Callable[[Tensor], Tensor] | None = None,
) -> ValueGradients:
    """Gradients of the discounted return of real rollouts, with their noise held fixed (Heess et al. 2015).

    The action was clip(policy(s) + noise) and the next state dynamics(s, a) + noise. Both noises are inferred
    from the rollouts, so every Jacobian is taken at a real state and action.

    Args:
        policy: A function from states [B, D] to actions [B, A].
        dynamics: A function from states and actions to next states.
        reward: A function from states, actions and next states to rewards [B].
        parameters: The policy's variables.
        rollouts: One rollout in each row. A step's weight multiplies its share of the parameters' gradient.
        bounds: The lowest and highest actions. An action on a bound was clipped, and passes no gradient.
        final_value: A function from states to values [B], for what follows each rollout's last step.
    """
    rollouts = rollouts.cleaned()
    for_actions, for_starts = action_gradients(
        policy, dynamics, reward, rollouts, bounds=bounds, final_value=final_value
    )
    # The parameters act only through the actions, so one product over all steps gathers their gradient.
    _, for_parameters = gradients(
        lambda: ops.sum(policy(steps_as_rows(rollouts.observation)) * steps_as_rows(for_actions)), parameters
    )
    return ValueGradients(for_parameters, for_starts)


def action_gradients(
    policy: Callable[[Tensor], Tensor],
    dynamics: Callable[[Tensor, Tensor], Tensor],
    reward: Callable[[Tensor, Tensor, Tensor], Tensor],
    rollouts: Episodes,
    *,
    bounds: tuple[Any, Any] | None,
    final_value: Callable[[Tensor], Tensor] | None,
) -> tuple[Tensor, Tensor]:
    """The recursion of `value_gradients`, on cleaned rollouts: for the actions [B, T, A] and start states [B, D]."""
    real = rollouts.weight > 0
    free = ops.ones_like(rollouts.action)
    if bounds is not None:
        free = ops.cast((rollouts.action > bounds[0]) & (rollouts.action < bounds[1]), "float32")

    def step_back(later: tuple[Tensor, Tensor], step: tuple[Tensor, ...]) -> tuple[Any, Any]:
        """From dV/ds at the next step to dV/ds and dQ/d(unclipped action) at this one."""
        state, action, reached, discount, is_free, is_real = step
        direct = _pull_back(reward, (state, action, reached), ops.ones_like(discount))
        for_next_state = direct[2] + discount[:, None] * later[0]
        through_model = _pull_back(dynamics, (state, action), for_next_state)
        for_action = is_free * (direct[1] + through_model[1])
        for_state = direct[0] + through_model[0] + _pull_back(policy, (state,), for_action)[0]
        # Padding hands the final value's gradient back, untouched, to the last real step.
        now = ops.where(is_real[:, None], for_state, later[0]), ops.where(is_real[:, None], for_action, 0.0)
        return now, now

    lengths = ops.sum(ops.cast(real, "int32"), axis=1)
    end = ops.take_along_axis(rollouts.next_observation, ops.maximum(lengths - 1, 0)[:, None, None], axis=1)[:, 0]
    at_end = _pull_back(final_value, (end,), ops.ones_like(end[:, 0]))[0] if final_value else ops.zeros_like(end)
    steps = (rollouts.observation, rollouts.action, rollouts.next_observation, rollouts.discount, free, real)
    _, (for_states, for_actions) = ops.scan(
        step_back, (at_end, ops.zeros_like(free[:, 0])), tuple(map(swap_batch_and_time, steps)), reverse=True
    )
    count = ops.maximum(ops.sum(ops.cast(real[:, 0], "float32")), 1.0)
    discounts_before = ops.concatenate([ops.ones_like(rollouts.discount[:, :1]), rollouts.discount[:, :-1]], axis=1)
    shares = rollouts.weight * ops.cumprod(discounts_before, axis=1) / count
    return shares[..., None] * swap_batch_and_time(for_actions), ops.where(real[:, :1], for_states[0], 0.0)


def _pull_back(function: Callable[..., Tensor], inputs: tuple[Tensor, ...], cotangent: Tensor) -> Any:
    """The vector-Jacobian product for each input, a row at a time."""
    outputs, product = pull_back(function, *inputs)
    if not same_shape(outputs.shape, cotangent.shape):
        raise UsageError(f"A reward, model, policy or value gave shape {outputs.shape} in place of {cotangent.shape}.")
    return product(cotangent)
