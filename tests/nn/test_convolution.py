import numpy as np
import pytest
from keras import ops
from scipy.signal import correlate

from action_gap.inference.thumbnails import features_of
from action_gap.nn.convolution import Convolution, convolutions_for, picture_network, windows
from action_gap.nn.layers import fit_embedding
from action_gap.picture_layout import Layout
from action_gap.spec import DiscreteActions, Picture, Spec

RNG = np.random.default_rng(0)


def spec_of(shape, dtype="uint8", frames=1):
    return Spec((), DiscreteActions((0, 1)), picture=Picture(shape, dtype, frames))


def test_a_convolution_is_scipys_correlation_with_a_last_window_at_the_edge():
    picture, layer = RNG.normal(size=(9, 12, 2)).astype(np.float32), Convolution(3, 4, 2)
    found = ops.convert_to_numpy(layer(picture[None]))[0]
    for unit, kernel in enumerate(layer.get_weights()[0].T.reshape(3, 4, 4, 2)):
        everywhere = correlate(picture, kernel, "valid")[..., 0]
        np.testing.assert_allclose(found[..., unit], everywhere[[0, 2, 4, 5]][:, ::2], atol=1e-5)


def test_windows_cover_every_pixel():
    for side in range(1, 40):
        assert set(windows(side, 8, 4).ravel()) == set(range(side))


def test_the_usual_sizes_get_the_published_networks():
    assert convolutions_for((10, 10)) == [(16, 3, 1)]
    assert convolutions_for((84, 84)) == [(32, 8, 4), (64, 4, 2), (64, 3, 1)]


@pytest.mark.parametrize(
    ("shape", "frames", "layout"),
    [
        ((10, 10, 10), 1, (0, (10, 10))),
        ((7, 7, 20), 1, (0, (7, 7))),
        ((20, 7, 7), 1, (1, (7, 7))),
        ((3, 48, 64), 1, (1, (48, 64))),
        ((4, 210, 160, 3), 1, (1, (210, 160))),
        ((2, 30), 4, (1, (2, 30))),
        ((5000,), 4, None),
    ],
)
def test_the_height_and_width_are_found(shape, frames, layout):
    assert Layout.of(spec_of(shape, frames=frames)) == layout


def test_the_place_of_the_channels_changes_nothing():
    pictures = RNG.normal(size=(2, 17, 21, 3)).astype(np.float32)
    last, first = (
        ops.convert_to_numpy(picture_network(spec_of(each.shape[1:]), (4,), 2)(each))
        for each in (pictures, pictures.transpose(0, 3, 1, 2))
    )
    np.testing.assert_allclose(first, last, atol=1e-5)


def test_channels_of_real_numbers_are_scaled_apart():
    pictures = (RNG.normal(5, 1, size=(50, 2, 6, 6)) * np.array([1e-3, 1e3])[:, None, None]).astype(np.float32)
    scaled = ops.convert_to_numpy(fit_embedding("standard", spec_of((2, 6, 6), "float32"), pictures)(pictures))
    np.testing.assert_allclose([scaled.mean((0, 2, 3)), scaled.std((0, 2, 3))], [[0, 0], [1, 1]], atol=1e-3)


def test_a_thumbnail_has_the_means_of_blocks():
    blocks = RNG.integers(256, size=(3, 16, 16, 2), dtype=np.uint8)
    np.testing.assert_allclose(features_of(blocks.repeat(4, 1).repeat(4, 2)), blocks.reshape(3, -1))
