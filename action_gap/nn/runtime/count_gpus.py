"""The program that `gpus.probe_gpus` runs. It prints how many GPUs the backend can compute on."""

from action_gap.nn.runtime.devices import working_gpus

if __name__ == "__main__":
    print(sum(1 for _ in working_gpus()))
