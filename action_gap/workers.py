"""Where parallel work runs: here, in local processes or on a Dask cluster, each behind `concurrent.futures`."""

import importlib.util
import os
import queue
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from action_gap.backends import THREAD_VARIABLES, device_kind
from action_gap.errors import DataError, DeviceError, UsageError, brief
from action_gap.gpus import VISIBLE, chosen_gpus, off_the_gpus, off_the_tpu, usable_gpus
from action_gap.options import COUNT, whole

WORKERS = whole(1, 1024)
_CONNECT_SECONDS = 10
# A backend keeps what it compiled for each run, so loky replaces a worker that has grown by this many bytes.
_MAX_GROWTH = 1e9
# A Dask worker may have several threads, but the backend's settings and Python's warnings belong to the process.
_one_job = threading.Lock()


@contextmanager
def executor(
    workers: int | None,
    scheduler: str | None,
    threads: int = 1,
    gpus: Sequence[int] = (),
    jobs: int | None = None,
    device: str = "auto",
    share_gpus: bool = True,
) -> Iterator[Executor]:
    """Submit through `with_threads`. With no count, there is a worker for each listed GPU, or for each `threads` cores.

    On auto, each local worker sees one GPU: of those listed or, if `share_gpus`, of all that work. For a named GPU
    they see what this process does, so that its number means the same card. For the CPU they start none.
    """
    COUNT.check("--threads", threads)
    if scheduler is not None:
        if workers is not None or gpus:
            raise UsageError("The cluster brings its own workers, so leave out --workers and --gpus.")
        with _cluster(scheduler) as remote:
            yield _Remote(remote, device)
        return
    from loky import cpu_count

    count = WORKERS.check("--workers", workers) if workers is not None else len(gpus) or max(cpu_count() // threads, 1)
    count = min(count, jobs or count)
    if count == 1 and not gpus:
        yield _Serial()
        return
    kind = device_kind(device)
    cards = chosen_gpus(gpus) if gpus else usable_gpus() if share_gpus and kind is None else []
    dealt = [cards[index % len(cards)] if cards else None for index in range(count)]
    local = _Local(dealt, threads, off_the_tpu(device) | (off_the_gpus() if kind == "CPU" else {}))
    try:
        yield local
    finally:
        local.stop()


def workers_for(device: str, asked: int | None) -> int | None:
    """One process at a time can hold a TPU."""
    if device_kind(device) != "TPU":
        return asked
    if asked not in (None, 1):
        raise UsageError("A TPU serves one process at a time, so leave out --workers.")
    return 1


def with_threads(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` on that many threads. A backend takes the number once, when a process first uses it."""
    from threadpoolctl import threadpool_limits

    with _one_job, threadpool_limits(threads):
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
        return function(*arguments)


class _Serial(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*arguments, **named))
        return future


class _Remote(Executor):
    """Only a cluster's worker can tell which accelerators its machine has."""

    def __init__(self, cluster: Executor, device: str) -> None:
        self._cluster, self._device = cluster, device

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future:
        return self._cluster.submit(_kept_to, self._device, partial(function, *arguments, **named))


def _kept_to(device: str, job: Callable[[], Any]) -> Any:
    os.environ.update(off_the_tpu(device))
    return job()


class _Local(ThreadPoolExecutor):
    """A warm process for each entry of `gpus`. Each has a pool to itself, so that a crash costs only its own job."""

    def __init__(self, gpus: Sequence[str | None], threads: int, settings: dict[str, str]) -> None:
        super().__init__(len(gpus))
        self._gpus, self._threads_each, self._settings, self._stopped = gpus, threads, settings, False
        self._pools = [self._start(gpu) for gpu in gpus]
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for index in range(len(gpus)):
            self._idle.put(index)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future:
        return super().submit(self._lend, function, *arguments, **named)

    def stop(self) -> None:
        self._stopped = True
        self.shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def _start(self, gpu: str | None) -> Any:
        from loky import ProcessPoolExecutor

        settings = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self._threads_each))
        settings |= self._settings
        settings |= {} if gpu is None else {VISIBLE: gpu}
        settings["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(_MAX_GROWTH)
        warnings.filterwarnings("ignore", "A worker was restarted", module=r"loky\.")
        return ProcessPoolExecutor(1, env=settings, initializer=_follow, initargs=(os.getpid(),))

    def _lend(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        index = self._idle.get()
        try:
            return self._pools[index].submit(function, *arguments, **named).result()
        except BrokenExecutor as error:
            if not self._stopped:
                self._pools[index] = self._start(self._gpus[index])
            raise DeviceError("The worker's process died, perhaps for lack of memory. Use fewer --workers.") from error
        finally:
            self._idle.put(index)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    import signal

    import psutil

    def watch() -> None:
        # Not os.getppid: on Windows it never changes, and in a virtual environment it is a launcher's.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    if importlib.util.find_spec("distributed") is None:
        raise DataError("--scheduler needs the cluster extra. Install it with `pip install distributed`.")
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(
            f"No Dask scheduler answers at {address} ({brief(error)}). Start one with `dask scheduler`."
        ) from error
    with client:
        yield client.get_executor(pure=False)
