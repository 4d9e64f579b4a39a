"""Many inputs: decoding ahead of the model, in batches where it takes them, in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from t7.data.clips import Clip
from t7.errors import T7Error
from t7.machine import available_memory
from t7.running.clips import ClipResult
from t7.running.results import Result
from t7.running.sources import Source
from t7.running.stages import Prepared, Stages
from t7.thread_count import get_num_threads

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 4
_MOST_BYTES = 2**29  # in one queue, or else a quarter of the memory that is available
_SMALL_SAMPLES_AHEAD = 64


def in_background(
    function: Callable[[Item], Outcome],
    items: Iterable[Item],
    bytes_for: Callable[[Item], int],
    ahead: int = 0,
) -> Iterator[Outcome]:
    """`map` on other threads, which get no further ahead of the caller than they must.

    No item is taken or begun while it and those that wait would need too much, by `bytes_for`.
    """
    threads = min(get_num_threads(), _MOST_THREADS)
    most_items, most_bytes = max(ahead, threads), min(_MOST_BYTES, available_memory() // 4)
    pool, waiting, sizes = ThreadPoolExecutor(threads, "t7"), deque[Future[Outcome]](), deque[int]()
    try:
        for item in items:
            size = bytes_for(item)
            while waiting and sum(sizes) + size > most_bytes:
                sizes.popleft()
                yield waiting.popleft().result()
            sizes.append(size)
            waiting.append(pool.submit(function, item))
            del item  # or it would stay in memory while the next is made
            while waiting and (
                len(waiting) > most_items or sum(sizes) > most_bytes or waiting[0].done()
            ):
                sizes.popleft()
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def results(
    stages: Stages, sources: Iterable[Source], only_pictures: bool = False
) -> Iterator[Result | T7Error]:
    """For each source its result, or what went wrong with it. See `Stages.compute`."""

    def attempt(step: Callable[[Source], Any], source: Any) -> Any:
        try:
            return source if isinstance(source, T7Error) else step(source)
        except T7Error as error:
            return error

    def computed() -> list[Result | T7Error]:
        outcomes = _computed(stages, batch, only_pictures) if batch else []
        batch.clear()  # The inputs go before their results are saved.
        return outcomes

    recipe = stages.recipe
    ahead = _SMALL_SAMPLES_AHEAD if recipe.fixed_size and recipe.output == "labels" else 0
    batch: list[Prepared] = []
    held = map(partial(attempt, stages.reader.held), sources)
    for item in in_background(
        partial(attempt, stages.prepare), held, stages.bytes_to_prepare, ahead
    ):
        if batch and not _is_like(batch[0], item):
            yield from computed()
        if isinstance(item, T7Error):
            yield item
            continue
        batch.append(item)
        del item
        if len(batch) >= stages.room_for(batch[0]):
            yield from computed()
    yield from computed()


def compute(stages: Stages, batch: list[Prepared], only_pictures: bool = False) -> list[Result]:
    """`Stages.compute`, for a clip too."""
    first = batch[0]
    if not isinstance(first.input, Clip):
        return stages.compute(batch, only_pictures)
    recipe = (first.group or stages).recipe
    return [ClipResult(first.input, recipe, partial(results, stages), stages.reader.keep_profile)]


def _is_like(first: Prepared, other: Prepared | T7Error) -> bool:
    if isinstance(other, T7Error) or other.origin is None or other.group:
        return False
    return other.input.shape == first.input.shape


def _computed(stages: Stages, batch: list[Prepared], only_pictures: bool) -> list[Result | T7Error]:
    """A batch that fails is tried one by one, so that each error names its own file."""
    try:
        return list(compute(stages, batch, only_pictures))
    except T7Error as error:
        if len(batch) == 1:
            return [error]
    return [result for one in batch for result in _computed(stages, [one], only_pictures)]
