"""Many recordings at once, in a pool of processes or on a Dask cluster. Jobs and results travel as JSON."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager

import msgspec

from contract_gateway.evaluation.replay_job import Job, Replayed, replay_job
from safety_gate.errors import Refusal

PATIENCE = 10  # seconds for a Dask scheduler to answer and to have a worker


def replay_many(
    jobs: Sequence[Job], workers: int | None = None, dask: str | None = None, done: Callable[[], object] = lambda: None
) -> list[Replayed]:
    """One result a job, in order. One that fails, even by killing its process, has an `error` and costs no other."""
    with _cluster(dask) if dask else _pool(min(len(jobs), workers or len(os.sched_getaffinity(0)))) as executor:
        outcomes = _run(executor, jobs, done)
    results = []
    for job, outcome in zip(jobs, outcomes, strict=True):
        if not dask and isinstance(outcome, BaseException):  # one death fails all that a pool has left
            with _pool(1) as alone:
                (outcome,) = _run(alone, [job], lambda: None)
        if isinstance(outcome, BaseException):
            outcome = Replayed(job.data, error=f"Its process failed: {outcome!r}")
        results.append(outcome)
    return results


def work(encoded: bytes) -> bytes:
    job = msgspec.json.decode(encoded, type=Job)
    try:
        result = replay_job(job)
    except Exception as error:  # whatever is wrong with this file, the others go on
        result = Replayed(job.data, error=str(error) if isinstance(error, Refusal | OSError) else repr(error))
    return msgspec.json.encode(result)


def _run(executor: Executor, jobs: Sequence[Job], done: Callable[[], object]) -> list[Replayed | BaseException]:
    futures = [executor.submit(work, msgspec.json.encode(job)) for job in jobs]
    try:
        for _ in as_completed(futures):
            done()
    finally:
        for future in futures:  # after Ctrl-C
            future.cancel()
    return [future.exception() or msgspec.json.decode(future.result(), type=Replayed) for future in futures]


def _pool(workers: int) -> Executor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))  # a fork would copy other threads' locks


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    from distributed import Client

    try:
        client = Client(address, timeout=PATIENCE)
    except (OSError, ValueError) as error:
        raise Refusal(f"No Dask scheduler answers at {address} ({error}). Give it as tcp://HOST:PORT.") from None
    with client:
        try:
            client.wait_for_workers(1, PATIENCE)
        except TimeoutError:
            raise Refusal(f"The Dask cluster at {address} has no worker. Start one with `dask worker`.") from None
        yield client.get_executor(pure=False)  # the same path may hold another recording by now
