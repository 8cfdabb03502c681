"""Reading a block-shuffled epoch's next window from disk while the current one is consumed."""

from collections.abc import Iterator
from typing import Any

from ctensor.utils.data.block_sampler import WindowSampler
from ctensor.utils.data.positions import ChunkPosition
from ctensor.utils.data.table import Table

_THREAD_COUNT = 4  # several requests in flight keep the disk busy while other pages are being mapped
_MIN_BLOCK_BYTES = 32 << 10  # for smaller blocks, a request for each costs more than the table's own readahead


def can_read_ahead(sampler: WindowSampler[Any], table: Table) -> bool:
    is_mapped = table.mapped_bytes > 0 and sampler.count_source_samples() <= len(table)
    return is_mapped and sampler.block_size * table.sample_bytes >= _MIN_BLOCK_BYTES


def read_windows_ahead(
    chunks: Iterator[Any], position: ChunkPosition, sampler: WindowSampler[Any], table: Table
) -> Iterator[Any]:
    """Yield the contents of `chunks`, each of which is one window, once it is resident. At most 2.25 windows are."""
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(_THREAD_COUNT, "DataLoader-readahead")

    def start_loading(ranges: list[tuple[int, int]]) -> dict[tuple[int, int], Any]:
        return {index_range: executor.submit(table.load_range, *index_range) for index_range in ranges}

    previous_loads: dict[tuple[int, int], Any] = {}
    next_loads = None
    try:
        for chunk in chunks:
            loads = next_loads or start_loading(sampler.get_window_ranges(position.generator, position.chunk_index))
            next_ranges = sampler.get_window_ranges(position.generator, position.chunk_index + 1)
            next_loads = start_loading(next_ranges[: len(next_ranges) // 4])
            for future in loads.values():
                future.result()
            # The previous window is still needed by a batch that spans both, and by tasks that workers have queued.
            yield chunk[: len(chunk) // 8]
            for index_range in previous_loads:
                table.release_range(*index_range)
            next_loads |= start_loading(next_ranges[len(next_ranges) // 4 :])
            yield chunk[len(chunk) // 8 :]
            previous_loads = loads
    except BaseException:
        executor.shutdown(wait=False, cancel_futures=True)
        raise
    executor.shutdown()
