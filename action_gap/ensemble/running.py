"""Running members' jobs side by side, and keeping those that have finished for a fit that resumes."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import closing, contextmanager

from action_gap.backends import device_kind
from action_gap.ensemble.jobs import Member, MemberJob, Refusal, fit_member
from action_gap.ensemble.plan import Plan
from action_gap.ensemble.together import fit_together, most_together
from action_gap.gpus import usable_gpus
from action_gap.offline import LEARNERS
from action_gap.progress import progress_bar
from action_gap.runs.workspace import Workspace
from action_gap.workers import WORKERS, executor, with_threads, workers_for

_BYTES_A_WORKER = 2e9
# Below this many numbers in the observations, starting a worker takes longer than a table or trees do.
_WORTH_A_WORKER = 100_000
_SECONDS_WORTH_SAVING = 1.0


class MemberRunner:
    """With no `pool` of `workers`, jobs run here. With no `space`, nothing is saved."""

    def __init__(self, pool: Executor | None = None, space: Workspace | None = None, workers: int = 1) -> None:
        self._pool, self._space, self._workers = pool, space, workers
        saved = space.saved["members"] if space and space.saved else {}
        self._done: dict[str, Member | Refusal] = {
            name: Refusal(**state) if "message" in state else Member.from_state(state) for name, state in saved.items()
        }

    def run(self, description: str, jobs: Mapping[str, MemberJob], needs_all: bool = True) -> list[Member | Refusal]:
        """A job whose name has been run before is not run again. If it `needs_all`, the first refusal ends the work."""
        waiting = {name: job for name, job in jobs.items() if name not in self._done}
        with progress_bar(description, len(waiting)) as advance, closing(self._results(waiting)) as results:
            for name, result in results:
                self._done[name] = result
                is_dear = isinstance(result, Member) and result.seconds > _SECONDS_WORTH_SAVING
                if self._space and (is_dear or self._space.is_due()):
                    self._space.save({"members": {name: each.to_state() for name, each in self._done.items()}})
                if needs_all and isinstance(result, Refusal):
                    return [result]
                advance(1)
        return [self._done[name] for name in jobs]

    def give_up(self) -> None:
        """Keep nothing to resume from, as the fit would only be refused again."""
        if self._space:
            self._space.discard()

    def _results(self, jobs: Mapping[str, MemberJob]) -> Generator[tuple[str, Member | Refusal], None, None]:
        # As few groups as keep the workers busy, and of nearly one size.
        count = min(max(math.ceil(len(jobs) / most_together(jobs)), self._workers), len(jobs))
        groups = [{name: jobs[name] for name in list(jobs)[first::count]} for first in range(count)]
        if self._pool is None:
            for group in groups:
                yield from _fit_group(group, self._space is not None)
            return
        futures = [self._pool.submit(with_threads, 1, _fit_in_worker, group) for group in groups]
        try:
            for future in as_completed(futures):
                yield from future.result().items()
        finally:
            for future in futures:
                future.cancel()


def _fit_group(jobs: Mapping[str, MemberJob], packs: bool) -> Iterable[tuple[str, Member | Refusal]]:
    return fit_together(jobs, packs) if len(jobs) > 1 else [(name, fit_member(jobs[name], packs)) for name in jobs]


def _fit_in_worker(jobs: Mapping[str, MemberJob]) -> dict[str, Member | Refusal]:
    return dict(_fit_group(jobs, packs=True))


@contextmanager
def runner_for(plan: Plan, workers: int | None, space: Workspace) -> Iterator[MemberRunner]:
    """A user's own network or operator stays in this process."""
    workers = workers_for(plan.device, workers)
    count = min(_worker_count(plan) if workers is None else WORKERS.check("--workers", workers), plan.count)
    if count == 1 or any(map(callable, vars(plan.config).values())):
        yield MemberRunner(None, space)
        return
    with executor(count, None, device=plan.device, share_gpus=LEARNERS[plan.algo].neural) as pool:
        yield MemberRunner(pool, space, count)


def _worker_count(plan: Plan) -> int:
    import psutil
    from loky import cpu_count

    is_neural, kind = LEARNERS[plan.algo].neural, device_kind(plan.device)
    is_small = not is_neural and plan.decisions.observations.size < _WORTH_A_WORKER
    if is_small or kind in ("GPU", "TPU"):
        return 1
    if is_neural and kind is None and (gpus := usable_gpus()):
        return len(gpus)
    return max(min(cpu_count(), int(psutil.virtual_memory().available / _BYTES_A_WORKER)), 1)
