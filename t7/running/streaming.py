"""Many inputs: decoding ahead of the model, in batches where it takes them, in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from t7.backends.cpu.executor.thread_count import get_num_threads
from t7.errors import T7Error
from t7.running.results import Result
from t7.running.stages import Prepared, Source, Stages

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 4  # Each may hold a whole photo as floats.
_SMALL_SAMPLES_AHEAD = 64


def in_background(
    function: Callable[[Item], Outcome], items: Iterable[Item], ahead: int = 0
) -> Iterator[Outcome]:
    """`map` on other threads, which get no further ahead of the caller than they must."""
    threads = min(get_num_threads(), _MOST_THREADS)
    pool, waiting = ThreadPoolExecutor(threads, "t7"), deque[Future[Outcome]]()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            while waiting and (len(waiting) > max(ahead, threads) or waiting[0].done()):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def results(stages: Stages, sources: Iterable[Source]) -> Iterator[Result | T7Error]:
    """For each source its result, or what went wrong with it."""

    def prepare(source: Source) -> Any:
        try:
            return stages.prepare(source)
        except T7Error as error:
            return error

    recipe = stages.recipe
    keeps_little = recipe.fixed_size and recipe.output == "labels"
    batch: list[Prepared] = []
    for item in in_background(prepare, sources, _SMALL_SAMPLES_AHEAD if keeps_little else 0):
        if batch and not _is_like(batch[0], item):
            yield from _computed(stages, batch)
            batch = []
        if isinstance(item, T7Error):
            yield item
            continue
        batch.append(item)
        if len(batch) >= stages.room_for(item):
            yield from _computed(stages, batch)
            batch = []
    yield from _computed(stages, batch) if batch else ()


def _is_like(first: Prepared, other: Prepared | T7Error) -> bool:
    if isinstance(other, T7Error) or other.origin is None:
        return False
    return other.input.shape == first.input.shape


def _computed(stages: Stages, batch: list[Prepared]) -> list[Result | T7Error]:
    """A batch that fails is tried one by one, so that each error names its own file."""
    try:
        return list(stages.compute(batch))
    except T7Error as error:
        if len(batch) == 1:
            return [error]
    return [result for one in batch for result in _computed(stages, [one])]
