"""d3rlpy's TD3+BC or IQL on logs with continuous actions: FILE ALGO SEED UPDATES HIDDEN ACTOR [untimed].

FILE is d3rlpy 1's, or else D4RL's layout. d3rlpy has its default settings and scales observations. On its own files it
scales actions too, and on D4RL's its IQL gets the reward scaler and the schedule of its reproduction script. It prints
its speed, and writes its actor to the file ACTOR, so that both sides can play in one simulator.
"""

import json
import sys
import time

import d3rlpy
import h5py
import numpy as np
from d3rlpy import preprocessing

WARM_UP = 20


def logs_and_settings(path: str, algo: str, updates: int) -> tuple[d3rlpy.dataset.ReplayBuffer, dict]:
    with h5py.File(path) as file:
        names = ("observations", "actions", "rewards", "terminals", "timeouts")
        arrays = {name: file[name][()] for name in names} if "timeouts" in file else None
    if arrays is None:
        with open(path, "rb") as file:  # noqa: PTH123
            data = d3rlpy.dataset.ReplayBuffer(d3rlpy.dataset.InfiniteBuffer(), episodes=d3rlpy.dataset.load_v1(file))
        return data, {"action_scaler": preprocessing.MinMaxActionScaler()}
    decay = d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=updates)
    for_iql = {
        "reward_scaler": preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        "actor_optim_factory": d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=decay),
    }
    return d3rlpy.dataset.MDPDataset(**arrays), for_iql if algo == "iql" else {}


def sample_at_once(data: d3rlpy.dataset.ReplayBuffer) -> None:
    """Draw the very batches that d3rlpy would, without its loop over rows. That shortens a run that is not timed."""
    every = [data.transition_picker(*data.buffer[index]) for index in range(data.transition_count)]
    columns = vars(d3rlpy.dataset.TransitionMiniBatch.from_transitions(every))
    del columns["transitions"]

    def sample(size: int) -> d3rlpy.dataset.TransitionMiniBatch:
        rows = np.random.randint(data.transition_count, size=size)  # noqa: NPY002  (d3rlpy's own generator)
        return d3rlpy.dataset.TransitionMiniBatch(
            **{name: each[rows] for name, each in columns.items()}, transitions=[]
        )

    data.sample_transition_batch = sample


def save_actor(learner: d3rlpy.algos.QLearningAlgoBase, states: np.ndarray, path: str) -> None:
    """With d3rlpy's own actions at some states, which the reader checks its own against."""
    layers = [value.numpy() for name, value in learner.impl.policy.state_dict().items() if "logstd" not in name]
    inputs, outputs = learner.observation_scaler, learner.action_scaler
    bounds = (outputs.minimum, outputs.maximum) if outputs else (-1, 1)
    scaling = {"mean": inputs.mean, "spread": inputs.std + inputs.eps, "bounds": bounds}
    np.savez(path, *layers, **scaling, states=states, actions=learner.predict(states))


def main(path: str, algo: str, seed: str, updates: str, hidden: str, actor: str, untimed: str = "") -> None:
    d3rlpy.seed(int(seed))
    data, settings = logs_and_settings(path, algo, int(updates))
    if untimed:
        sample_at_once(data)
    encoder = d3rlpy.models.VectorEncoderFactory([int(units) for units in hidden.split(",")])
    networks = ("actor", "critic", "value") if algo == "iql" else ("actor", "critic")
    learner = {"td3bc": d3rlpy.algos.TD3PlusBCConfig, "iql": d3rlpy.algos.IQLConfig}[algo](
        observation_scaler=preprocessing.StandardObservationScaler(),
        **settings,
        **{f"{network}_encoder_factory": encoder for network in networks},
    ).create()
    times: list[float] = []
    learner.fit(
        data,
        n_steps=int(updates),
        n_steps_per_epoch=min(int(updates), 1000),
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda *_: times.append(time.perf_counter()),
    )
    save_actor(learner, data.episodes[0].observations, actor)
    print(json.dumps({"updates_per_second": (len(times) - 1 - WARM_UP) / (times[-1] - times[WARM_UP])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
