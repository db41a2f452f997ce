"""Pictures that Minari stored as JPEG, which is its default for those of at least 32 x 32 in uint8."""

import io
import math

import numpy as np

from action_gap.data.formats.limits import MAX_BYTES
from action_gap.errors import DataError, brief
from action_gap.spec import refuse_above

_SIGNATURE = (0xFF, 0xD8, 0xFF)


def is_jpeg(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    """The metadata cannot tell, as only later releases write it there. Files of one length make a plain array."""
    if len(shape) not in (2, 3):
        return False
    is_matrix = values.ndim == 2 and values.dtype == np.uint8 and values.shape[1] > len(_SIGNATURE)
    return values.dtype == object or (is_matrix and bool((values[:, : len(_SIGNATURE)] == _SIGNATURE).all()))


def decoded(files: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    from PIL import Image

    refuse_above(len(files) * math.prod(shape), MAX_BYTES, "bytes in one episode")
    pictures = np.empty((len(files), *shape), np.uint8)
    for index, file in enumerate(files):
        try:
            with Image.open(io.BytesIO(file), formats=["JPEG"]) as image:
                if image.size != shape[1::-1]:  # known before any pixel is decoded
                    raise ValueError(f"it is {image.height} x {image.width}")
                pictures[index] = np.reshape(np.asarray(image), shape)
        except (Image.DecompressionBombError, OSError, TypeError, ValueError) as error:
            raise DataError(
                f"Observation {index} of an episode is not a JPEG picture of shape {shape} ({brief(error)}). "
                "Copy the whole dataset again."
            ) from error
    return pictures
