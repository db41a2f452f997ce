"""Pictures in memory and in Parquet, checked against the plain arrays that went in."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import action_gap as ag
from action_gap.data import dataset as datasets
from action_gap.data import picture_cells
from action_gap.data.columns import Fingerprint

LENGTHS = (7, 1, 12, 5)
# The shape of a frame, its type, and how a list of the last few becomes an observation.
KINDS = {
    "grey": ((9, 8), np.uint8, 1, lambda last: last[0]),
    "minatar": ((5, 5, 4), bool, 1, lambda last: last[0]),
    "channels first": ((3, 6, 6), np.float32, 1, lambda last: last[0]),
    "long vector": ((5000,), np.float32, 1, lambda last: last[0]),
    "stack": ((9, 8), np.uint8, 4, np.stack),
    "stack of colours": ((6, 6, 3), np.uint8, 3, np.stack),
    "stack of channels first": ((3, 12, 12), np.uint8, 3, np.concatenate),
    "stack of many channels": ((5, 5, 4), bool, 4, lambda last: np.concatenate(last, axis=-1)),
    "stack of channels last": ((12, 12, 3), np.uint16, 2, lambda last: np.concatenate(last, axis=-1)),
}


def logged(kind="stack", lengths=LENGTHS):
    """The arguments of `from_arrays`, and the bytes of all the frames."""
    shape, dtype, count, join = KINDS[kind]
    rng, left, reached = np.random.default_rng(0), [], []
    for length in lengths:
        frames = rng.integers(0, 2 if dtype is bool else 256, (length + 1, *shape)).astype(dtype)
        seen = [join([frames[max(t - back, 0)] for back in range(count)[::-1]]) for t in range(length + 1)]
        left, reached = left + seen[:-1], reached + seen[1:]
    episode = np.repeat(np.arange(len(lengths)), lengths)
    arrays = {
        "observations": np.array(left),
        "actions": episode % 2,
        "rewards": rng.random(len(left)),
        "next_observations": np.array(reached),
        "episode": episode,
    }
    return arrays, (sum(lengths) + len(lengths)) * frames[0].nbytes


def assert_pictures(memory, left, reached):
    for found, wanted in ((memory.observations, left), (memory.next_observations, reached)):
        np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_each_frame_is_held_and_stored_once(kind):
    arrays, raw = logged(kind)
    memory = ag.Memory.from_arrays(**arrays)
    table = pd.read_parquet(io.BytesIO(memory.to_bytes()))
    assert table.attrs["actiongap"]["format_version"] == 2
    assert sum(len(cell) for cell in [*table.obs_picture, *table.next_obs_picture.dropna()]) == raw
    for copy in (
        memory,
        ag.Memory.load(memory.to_bytes()),
        ag.Memory.from_pandas(table.sample(frac=1, random_state=0)),
    ):
        assert_pictures(copy, arrays["observations"], arrays["next_observations"])
        assert copy.observations.frames.nbytes == raw
        assert copy.fingerprint() == memory.fingerprint()
        assert ag.check_dataset(copy).findings == []


def test_a_cell_is_the_newest_frame():
    arrays, _ = logged()
    cell = ag.Memory.from_arrays(**arrays).to_pandas().obs_picture[3]
    np.testing.assert_array_equal(np.frombuffer(cell, np.uint8).reshape(9, 8), arrays["observations"][3, -1])


def test_pictures_act_as_an_array():
    arrays, _ = logged()
    held, plain = ag.Memory.from_arrays(**arrays).observations, arrays["observations"]
    for key in (3, -1, np.s_[2:9:3], [4, 0], plain[:, 0, 0, 0] > 99, np.s_[:, -1], np.s_[2, 1, 3], np.s_[..., 0]):
        np.testing.assert_array_equal(np.asarray(held[key]), plain[key], strict=True)
    assert (held.shape, held.mean(), (held / 255).max()) == (plain.shape, plain.mean(), plain.max() / 255)


@pytest.mark.parametrize("kind", ["grey", "stack", "stack of channels last"])
def test_transforms_keep_every_picture(kind):
    arrays, _ = logged(kind)
    memory, left, reached = ag.Memory.from_arrays(**arrays), arrays["observations"], arrays["next_observations"]
    rows = np.array([0, 2, 3, 9, 10, 19, 24])
    first = np.flatnonzero(memory.steps % 3 == 0)
    last = np.append(first[1:], len(left)) - 1
    still = ag.Memory.from_arrays(left[[5, 5]], [0, 1], [0, 0], next_observations=left[[5, 5]], episode=[0, 0])
    assert memory.select(rows).observations.frames is memory.observations.frames
    for changed, wanted in (
        (memory.select(rows), (left[rows], reached[rows])),
        (memory.downsample(3), (left[first], reached[last])),
        (ag.Memory.merge([still, memory]), [np.concatenate([left[[5, 5]], each]) for each in (left, reached)]),
    ):
        assert_pictures(changed, *wanted)
        assert_pictures(ag.Memory.load(changed.to_bytes()), *wanted)
    mixed = pd.concat([memory.to_pandas(), still.to_pandas().assign(episode=9)])
    assert ag.Memory.from_pandas(mixed).observations[-3:].tolist() == left[[-1, 5, 5]].tolist()


def test_an_end_that_was_not_logged_stays_unknown():
    arrays, _ = logged()
    memory = ag.Memory.load(ag.Memory.from_arrays(**arrays | {"next_observations": None}).to_bytes())
    assert np.flatnonzero(~memory.usable).tolist() == [6, 7, 19, 24]
    np.testing.assert_array_equal(memory.transitions(0.9).next_observation, arrays["next_observations"][memory.usable])
    assert [finding.kind for finding in ag.check_dataset(memory).findings] == ["missing_end_states"]


def test_a_changed_pixel_is_found():
    arrays, _ = logged()
    before = ag.Memory.from_arrays(**arrays)
    arrays["next_observations"][3, 0, 0, 0] += 1
    after = ag.Memory.load(ag.Memory.from_arrays(**arrays).to_bytes())
    assert_pictures(after, arrays["observations"], arrays["next_observations"])
    assert after.fingerprint() != before.fingerprint()
    assert [(each.kind, each.rows) for each in ag.check_dataset(after).findings] == [("next_observation_mismatch", [3])]


def test_a_large_file_is_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "PART_PICTURE_BYTES", 500)
    monkeypatch.setattr(picture_cells, "GROUP_BYTES", 500)
    memory = ag.Memory.from_arrays(**logged()[0])
    memory.save(tmp_path / "a.parquet")
    stored, whole = ag.Dataset(tmp_path / "a.parquet"), Fingerprint()
    for part in (parts := list(stored.parts())):
        whole.add(part._columns, None)
    assert len(parts) > 2
    assert whole.text() == memory.fingerprint()
    assert stored.info()["picture"] == "4 x 9 x 8 uint8"
    assert (
        ag.Memory.load(stored.downsample(tmp_path / "b.parquet", 2)).fingerprint() == memory.downsample(2).fingerprint()
    )


@pytest.mark.parametrize("kind", ["minatar", "stack of channels last"])
@pytest.mark.parametrize("every", [1, 2])
def test_stacks_stay_inside_their_episodes(kind, every):
    arrays, _ = logged(kind)
    memory = ag.Memory.from_arrays(**arrays)
    left, reached = [], []
    for episode in memory.episodes():
        seen = [*episode.observations, episode.next_observations[-1]]
        stacks = [[seen[max(t - back * every, 0)] for back in (2, 1, 0)] for t in range(len(seen))]
        left, reached = left + stacks[:-1], reached + stacks[1:]
    spec = memory.spec.stacked(3, every)
    stacked = memory.conform(spec)
    assert_pictures(stacked, np.array(left), np.array(reached))
    assert_pictures(ag.Memory.load(stacked.to_bytes()), np.array(left), np.array(reached))
    assert stacked.conform(memory.spec).fingerprint() == memory.fingerprint()
    np.testing.assert_array_equal(
        memory.downsample(every).conform(spec).observations, stacked.downsample(every).observations
    )


def test_flattened_pictures_and_whole_ones_are_read_as_each_other():
    arrays, _ = logged("minatar")
    memory = ag.Memory.from_arrays(**arrays | {"next_observations": None})
    flat = ag.Memory.from_arrays(**arrays | {"next_observations": None}, spec=memory.spec.flattened())
    assert flat.to_pandas().attrs["actiongap"]["format_version"] == 1
    assert memory.conform(flat.spec).fingerprint() == flat.fingerprint()
    assert flat.conform(memory.spec).fingerprint() == memory.fingerprint()


@pytest.mark.parametrize("with_spec", [False, True])
def test_a_recorder_keeps_frames_once(with_spec):
    arrays, raw = logged()
    memory = ag.Memory.from_arrays(**arrays)
    space = spaces.Dict(screen=spaces.Box(0, 255, (4, 9, 8), np.uint8))
    recorder = ag.Recorder(ag.spec_from_spaces(space, spaces.Discrete(2)) if with_spec else None)
    wrap = (lambda picture: {"screen": picture}) if with_spec else np.copy
    for left, action, reward, reached, end in zip(*list(arrays.values())[:4], memory.truncated, strict=True):
        recorder.add(wrap(left), action, reward, wrap(reached), truncated=end)
    assert recorder.memory().fingerprint() == memory.fingerprint()
    assert recorder.memory().observations.frames.nbytes == raw


def test_the_stored_file_of_format_2_opens():
    arrays, _ = logged()
    memory = ag.Memory.load(Path(__file__).with_name("pictures_format_2.parquet"))
    assert_pictures(memory, arrays["observations"], arrays["next_observations"])


def test_which_spaces_are_pictures():
    def picture(space):
        return ag.spec_from_spaces(space, spaces.Discrete(2)).picture

    screen, small = (spaces.Box(0, 255, (side, side), np.uint8) for side in (84, 7))
    assert picture(spaces.Box(0, 1, (10, 10, 4), bool)) == ag.Picture((10, 10, 4), "bool")
    assert picture(spaces.Box(0, 1, (3, 4, 4), np.float64)) == ag.Picture((3, 4, 4), "float32")
    assert picture(spaces.Tuple([screen])) == ag.Picture((84, 84), "uint8")
    for features in (spaces.Box(0, 1, (4, 4)), spaces.Box(0, 255, (128,), np.uint8), spaces.Tuple([small, small])):
        assert picture(features) is None
    with pytest.raises(ag.DataError, match=r"Keep only the picture, observation\['screen'\]"):
        picture(spaces.Dict(lives=spaces.Discrete(3), screen=screen))
    with pytest.raises(ag.DataError, match=r"Text .* observation\['task'\] is one. Leave it out with"):
        picture(spaces.Dict(task=spaces.Text(5), screen=screen))


def test_bad_pictures_are_refused():
    arrays, _ = logged()
    memory, left = ag.Memory.from_arrays(**arrays), arrays["observations"]
    table = memory.to_pandas()
    for attempt, message in (
        (lambda: memory.spec.flatten_batch(left / 255), "cannot hold the value 0.*unscaled"),
        (lambda: memory.spec.flatten_batch(left[0]), "Put one observation in a list"),
        (lambda: memory.spec.stacked(2).flatten_batch(left), "the last 2 decisions"),
        (lambda: ag.Memory.from_arrays(**arrays | {"observations": left * np.nan}), "holds NaN"),
        (lambda: ag.Memory.from_arrays(**arrays | {"next_observations": left[:, 0]}), "Make them alike"),
        (lambda: ag.Memory.from_pandas(table.drop(index=2)), "Step 3 of episode 0 shares frames"),
        (lambda: ag.Memory.from_pandas(table.assign(obs_picture=b"abc")), "3 bytes at row 0"),
        (lambda: ag.Memory.from_pandas(table.assign(obs_picture=None)), "is empty at row 0"),
        (lambda: ag.Memory.from_pandas(table.assign(picture_stack=0)), "does not divide"),
        (lambda: memory.conform(ag.Memory.from_arrays(**logged("grey")[0]).spec), "9 x 8 uint8.*4 x 9 x 8 uint8"),
        (lambda: memory.downsample(2).conform(memory.spec.stacked(2, 1)), "original dataset"),
    ):
        with pytest.raises(ag.DataError, match=message):
            attempt()


def test_a_table_that_lost_next_pictures_with_its_rows_says_so(recwarn):
    logs = ag.Memory.from_arrays(**logged("grey")[0])
    table = logs.to_pandas()
    ag.Memory.from_pandas(table[table.episode != 2])
    ag.Memory.from_pandas(logs.select(logs.steps != 3).to_pandas())
    assert not recwarn
    with pytest.warns(ag.ActionGapWarning, match="Filter a table of pictures by whole episodes"):
        assert (~ag.Memory.from_pandas(table[table.step != 3]).usable).sum() == 3
