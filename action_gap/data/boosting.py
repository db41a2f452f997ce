"""LightGBM, whose wheel needs the system's OpenMP library and does not bring it."""

from action_gap.errors import MissingLibraryError, brief

try:
    import lightgbm
except OSError as error:
    raise MissingLibraryError(
        f"LightGBM would not load ({brief(error)}). It needs OpenMP: `apt-get install libgomp1` on Debian and Ubuntu, "
        "`dnf install libgomp` on Fedora, or `brew install libomp` on macOS."
    ) from error

__all__ = ["lightgbm"]
