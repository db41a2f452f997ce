from action_gap.nn.runtime.devices import device_scope, list_devices, short_name  # noqa: F401
