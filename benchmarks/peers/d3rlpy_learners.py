"""d3rlpy's discrete learners, set up as the comparisons of accuracy use them.

Its defaults are for Atari: they would move the target network twice in all, with batches of 32. These settings give it
the network, batch and number of updates that fqi has, and standardised observations.
"""

import d3rlpy


def fitted(config, arrays, gamma, seed, updates=20_000):
    d3rlpy.seed(seed)
    learner = config(
        gamma=gamma,
        batch_size=256,
        learning_rate=1e-3,
        target_update_interval=100,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64, 64]),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    ).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(d3rlpy.dataset.MDPDataset(**arrays), n_steps=updates, n_steps_per_epoch=updates, **quiet)
    return learner
