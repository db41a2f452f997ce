import numpy as np
from builders import small_logs
from keras import ops

from action_gap import Fitted, Learner, learn
from action_gap.nn.regressor import Regressor
from action_gap.offline import LEARNERS
from action_gap.offline.configs import TrainingConfig
from action_gap.offline.likelihood import Problem, fit_likelihood


def test_a_network_that_memorises_noise_goes_back_to_earlier_weights_and_warns(monkeypatch):
    rng = np.random.default_rng(0)
    rows, held_out = ((rng.normal(size=(count, 8)), rng.normal(size=(count, 1))) for count in (60, 2000))
    found = {}

    def fit(config, memory, train):
        network = Regressor(8, 1, (64,), 0, 1, 0)

        def misfit(batch):
            return network(batch[0]) - batch[1], ops.zeros_like(batch[1][:, 0])

        found["warnings"] = fit_likelihood(
            Problem("reward", network, misfit, lambda: 0.0, rows, held_out, np.arange(2000)), config, train
        )
        found["error"] = np.mean(np.square(ops.convert_to_numpy(network(rows[0])) - rows[1]))
        return Fitted(train.fit("tabular", memory).policy)

    monkeypatch.setattr(LEARNERS, "registered", {"noise": Learner(fit, TrainingConfig, neural=True)})
    learn(small_logs(), algo="noise", steps=480, lr=0.02, holdout=0)
    assert found["error"] > 0.05  # the last weights fit all 60 rows to within a hundredth
    assert "learned noise" in found["warnings"][0]
