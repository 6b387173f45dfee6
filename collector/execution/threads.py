"""Working ahead in threads on a stream of items that is too long to hold at once."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from collector.options import Item, Result

THREADS = min(os.cpu_count() or 1, 4)  # each holds an item and its result in memory


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], *, per_thread: int = 1
) -> Iterator[Result]:
    """Results in order, with only `per_thread` items for each thread ahead of the consumer."""
    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > per_thread * THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
