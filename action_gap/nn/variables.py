from action_gap.nn.runtime.variables import collecting, restore, values_of  # noqa: F401
