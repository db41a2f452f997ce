"""From a dataset or an environment to a policy and its run."""
