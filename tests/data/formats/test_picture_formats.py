"""Pictures in other tools' files. Minari's own code writes and reads its datasets here."""

import h5py
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from action_gap import DataError, Memory, export_dataset, import_dataset, import_to_file
from action_gap.data.formats import limits
from tests.data.test_pictures import assert_pictures, logged

pytestmark = pytest.mark.ci
SCREEN = spaces.Box(0, 255, (40, 32, 3), np.uint8)


def minari_dataset(folder, space, storage="hdf5", jpeg=True, draw=None):
    """Its observations, an episode at a time, as Minari reads them."""
    space.seed(0)
    stored = MinariStorage.new(folder / "data", space, spaces.Discrete(2), data_format=storage, jpeg_encoding=jpeg)
    for steps in (3, 2):
        seen = [(draw or space.sample)() for _ in range(steps + 1)]
        seen = {key: [each[key] for each in seen] for key in space} if isinstance(space, spaces.Dict) else seen
        flags = {"terminations": [False] * (steps - 1) + [True], "truncations": [False] * steps}
        stored.update_episodes(
            [EpisodeBuffer(observations=seen, actions=[1, 0, 1][:steps], rewards=[0.0] * steps, **flags)]
        )
    return [episode["observations"] for episode in stored.get_episodes([0, 1])]


def assert_episodes(memory, episodes):
    assert_pictures(memory, *(np.concatenate([seen[rows] for seen in episodes]) for rows in (np.s_[:-1], np.s_[1:])))


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize(
    ("space", "jpeg"),
    [
        (SCREEN, True),
        (SCREEN, False),
        (spaces.Box(0, 255, (32, 36), np.uint8), True),
        (spaces.Box(0, 1, (5, 5, 4), bool), True),
    ],
)
def test_minari_pictures_are_those_that_minari_reads(tmp_path, storage, space, jpeg):
    episodes = minari_dataset(tmp_path, space, storage, jpeg)
    memory = import_dataset(tmp_path)
    assert_episodes(memory, episodes)
    assert any("JPEG" in note for note in memory.metadata.notes) == (jpeg and space.dtype == np.uint8)


def test_jpeg_files_of_one_length_and_damaged_ones(tmp_path):
    episodes = minari_dataset(tmp_path, SCREEN, draw=lambda: np.full(SCREEN.shape, 99, np.uint8))
    assert_episodes(import_dataset(tmp_path), episodes)
    with h5py.File(tmp_path / "data/main_data.hdf5", "a") as file:
        file["episode_1/observations"][2, 20:] = 0
    with pytest.raises(DataError, match="Observation 2 of an episode is not a JPEG"):
        import_dataset(tmp_path)


def test_a_picture_beside_other_parts_is_chosen_by_its_key(tmp_path):
    screen = spaces.Box(0, 255, (64, 64, 3), np.uint8)
    episodes = minari_dataset(tmp_path, spaces.Dict(lives=spaces.Discrete(3), screen=screen, task=spaces.Text(4)))
    with pytest.raises(DataError, match=r"only the picture screen matters, .*screen.* features of lives suffice"):
        import_dataset(tmp_path)
    assert_episodes(import_dataset(tmp_path, obs="screen"), [each["screen"] for each in episodes])
    assert import_dataset(tmp_path, obs="lives").spec.feature_names == ["lives"]


@pytest.mark.parametrize("kind", ["minatar", "channels first", "stack"])
@pytest.mark.filterwarnings("ignore:Minari needs end states")
@pytest.mark.parametrize("has_ends", [True, False])
def test_exports_come_back_whole(tmp_path, kind, has_ends):
    arrays, _ = logged(kind)
    memory = Memory.from_arrays(**arrays | ({} if has_ends else {"next_observations": None}))
    for name, format in (("out-v0", "minari"), ("out.h5", "d4rl")):
        export_dataset(memory, tmp_path / name, format=format)
        back = import_dataset(tmp_path / name)
        assert (back.spec, back.fingerprint()) == (memory.spec, memory.fingerprint())
    theirs = MinariStorage.read(tmp_path / "out-v0/data")
    (first,) = theirs.get_episodes([0])
    np.testing.assert_array_equal(first["observations"][:-1], arrays["observations"][:7], strict=True)
    assert theirs.observation_space.contains(first["observations"][0])
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(file["observations"], arrays["observations"], strict=True)


def test_an_export_of_flattened_pictures_stays_features(tmp_path):
    memory = Memory.from_arrays(**logged("minatar")[0])
    flat = memory.conform(memory.spec.flattened())
    export_dataset(flat, tmp_path / "out-v0", format="minari")
    assert import_dataset(tmp_path / "out-v0").fingerprint() == flat.fingerprint()
    with pytest.raises(DataError, match="CSV cannot hold pictures"):
        export_dataset(memory, tmp_path / "out.csv")


def test_flat_arrays_and_d3rlpy_dumps_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PIECE_BYTES", 3000)
    arrays, raw = logged()
    left, ends = arrays["observations"], np.diff(arrays["episode"], append=9) != 0
    np.savez(tmp_path / "log.npz", **arrays, terminals=ends)
    flat = Memory.load(import_to_file(tmp_path / "log.npz", tmp_path / "log.parquet"))
    assert_pictures(flat, left, arrays["next_observations"])
    assert flat.observations.frames.nbytes == raw
    with h5py.File(tmp_path / "dump.h5", "w") as file:
        file["num_episodes"], file["columns"] = 4, ["observations", "actions", "rewards", "terminated"]
        for index in range(4):
            file[f"terminated_{index}"] = True
            for name in ("observations", "actions", "rewards"):
                file[f"{name}_{index}"] = arrays[name][arrays["episode"] == index]
    assert_pictures(
        import_dataset(tmp_path / "dump.h5"), left, arrays["next_observations"] * ~ends[:, None, None, None]
    )
    with pytest.raises(DataError, match="Fit with"):
        import_dataset(tmp_path / "dump.h5", history=2)
