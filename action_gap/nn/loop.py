from action_gap.nn.runtime.loop import CompiledLoop  # noqa: F401
