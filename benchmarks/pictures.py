"""The disk and memory that 84 x 84 frames take, stacked by 4. It needs 8 GB of disk. Name parts to run only those."""

import functools
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import HERE, command, report, run_parts

SIDE, STACK, LENGTH, STEPS = 84, 4, 1000, 100_000
# Enough to go through several shards.
UPDATES = 600


class Catch(gym.Env):
    """A paddle under a falling block. With `noise`, every other pixel is random, so that no frame can be compressed."""

    observation_space, action_space = gym.spaces.Box(0, 255, (SIDE, SIDE), np.uint8), gym.spaces.Discrete(3)

    def __init__(self, noise):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.block, self.paddle = 0, self.np_random.integers(21), 10
        return self.frame(), {}

    def step(self, action):
        self.height, self.paddle, reward = (self.height + 1) % 21, min(max(self.paddle + action - 1, 0), 20), 0.0
        if not self.height:
            reward, self.block = float(abs(self.block - self.paddle) <= 1), self.np_random.integers(21)
        return self.frame(), reward, False, False, {}

    def frame(self):
        pixels = self.np_random.bytes(SIDE**2) if self.noise else bytes(SIDE**2)
        frame = np.frombuffer(bytearray(pixels), np.uint8).reshape(SIDE, SIDE)
        for row, column in ((self.height, self.block), (20, self.paddle)):
            frame[4 * row : 4 * row + 4, 4 * column : 4 * column + 4] = 255
        return frame


def stacked_catch(noise=True):
    return gym.wrappers.FrameStackObservation(gym.wrappers.TimeLimit(Catch(noise), LENGTH), STACK)


@functools.cache
def logs(steps, noise):
    name = f"{'noisy' if noise else 'plain'}-{steps}"
    sizes = ("--episodes", steps // LENGTH, "--eval-episodes", 0, "--env-kwargs", f'{{"noise": {int(noise)}}}')
    _, seconds, peak = command("gen-dataset", "pictures:stacked_catch", "--name", name, *sizes, PYTHONPATH=str(HERE))
    print(f"gen-dataset, {name}: {seconds:.0f} s, peak {peak:.2f} GB")
    return Path("datasets", f"{name}_train.parquet")


@functools.cache
def fit_peak(steps):
    summary, seconds, peak = command("fit", logs(steps, True), "--steps", UPDATES, "--out", f"run-{steps}")
    print(f"fit, {steps:,} steps: {seconds:.0f} s, {'streamed' if summary['streamed'] else 'in memory'}")
    return peak


def disk():
    for noise, what in ((True, "random"), (False, "plain")):
        yield report(f"File over raw frames, {what}", logs(STEPS, noise).stat().st_size / (STEPS * SIDE**2), most=1.2)


def memory():
    yield report("Peak GB of a fit", fit_peak(STEPS), most=2.5)


def ten_times():
    yield report("Peak GB at ten times the steps", fit_peak(10 * STEPS), most=fit_peak(STEPS))


if __name__ == "__main__":
    run_parts(disk, memory, ten_times)
