"""Laying a plan's intermediate results out in one arena."""

from collections.abc import Mapping

from t7.backends.cpu.executor.buffers import ALIGNMENT
from t7.backends.cpu.executor.jobs import round_up
from t7.backends.cpu.executor.placeholders import Buffer
from t7.errors import LimitError
from t7.limits import limits, require_memory


def lay_out(steps_using: Mapping[Buffer, list[int]]) -> int:
    """Give each buffer the lowest place in the arena that is free while it lives. Gives its size.

    The buffers come in the order of their first use.
    """
    live: list[Buffer] = []
    total = 0
    for buffer, (now, *_) in steps_using.items():
        live = sorted((b for b in live if steps_using[b][-1] >= now), key=lambda b: b.offset)
        old = buffer.may_replace
        if old in live and steps_using[old][-1] == now and old.size == buffer.size:
            buffer.offset = old.offset
        else:
            for other in live:
                if buffer.offset + buffer.size <= other.offset:
                    break
                buffer.offset = max(buffer.offset, round_up(other.offset + other.size, ALIGNMENT))
        live.append(buffer)
        total = max(total, round_up(buffer.offset + buffer.size, ALIGNMENT))
    return total


def check_memory(size: int) -> None:
    try:
        limits.check("tensor_bytes", size, "the working memory in bytes")
        require_memory(size, "the plan")
    except LimitError as error:
        raise out_of_memory(size) from error


def out_of_memory(size: int) -> LimitError:
    return LimitError(
        f"this input needs {size / 2**30:.3g} GiB or more of working memory, which the machine or "
        "t7.limits.tensor_bytes does not allow, and the model cannot be run in tiles without "
        "changing its result: use a smaller picture or batch"
    )
