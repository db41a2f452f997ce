"""`fit` and `learn`, which run one learner or its members, and the checks that are made by calling them."""
