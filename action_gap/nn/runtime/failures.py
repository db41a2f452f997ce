"""The two failures of a backend that a user can mend, each as a sentence."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from action_gap.backends import TITLES
from action_gap.errors import DeviceError, UsageError
from action_gap.nn.runtime.active import NAME, backend

(_OTHER,) = set(TITLES) - {NAME}
_PREFIXES = {"tensorflow": "tf.*", "jax": "jax.*"}


@contextmanager
def explaining_failures(device: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if backend.is_out_of_memory(error):
            raise DeviceError(
                f"{device} ran out of memory. Use a smaller --batch-size or smaller --hidden layers, a lower "
                "--max-memory, so that the rows are streamed, or fewer fits at once (--workers, ACTIONGAP_TOGETHER)."
            ) from error
        if _arose_in_other_backend(error):
            raise UsageError(
                f"Your operator, reward or network calls {_PREFIXES[_OTHER]}, which cannot run under {TITLES[NAME]}. "
                f'Write it with keras.ops, which runs under both, or pass backend="{_OTHER}".'
            ) from error
        raise


def _arose_in_other_backend(error: BaseException | None) -> bool:
    """Keras raises a layer's error anew, and so do we."""
    while error is not None:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        if any(module.partition(".")[0] == _OTHER for module in modules):
            return True
        error = error.__cause__ or error.__context__
    return False
