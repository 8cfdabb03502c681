"""Open many files as one dataset."""

import contextlib
import glob
import os
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._io.mapped_tensors import from_file
from ctensor.utils.data.dataset import ConcatDataset
from ctensor.utils.data.sampler import check_positive

FilePath: TypeAlias = str | bytes | os.PathLike[str]
ShardPaths: TypeAlias = FilePath | Iterable[FilePath]

_RESERVED_MAPPING_COUNT = 1024  # left for the memory, threads and libraries that the process needs later


def open_shards(
    paths: ShardPaths,
    *,
    dtype: DType | None = None,
    row_shape: Sequence[int] | None = None,
    offset: int = 0,
    window_length: int | None = None,
    window_stride: int | None = None,
) -> ConcatDataset[Tensor]:
    """Map `.npy` or raw files, and return their concatenated rows as a read-only dataset. It holds no descriptor.

    `paths` is a path, a glob pattern, whose matches are sorted, or a list of paths. A file without the suffix `.npy` is
    raw if `dtype` is given: after `offset` bytes, it has rows of `row_shape`, by default single values. With
    `window_length`, a sample is that many consecutive rows of one file. Windows start `window_stride` rows apart, by
    default `window_length`.

    Example:
        >>> np.arange(5, dtype=np.uint16).tofile("tokens-0.bin")
        >>> np.arange(10, 13, dtype=np.uint16).tofile("tokens-1.bin")
        >>> dataset = ctensor.utils.data.open_shards(
        ...     "tokens-*.bin", dtype=ctensor.uint16, window_length=3, window_stride=2
        ... )
        >>> [window.tolist() for window in dataset]
        [[0, 1, 2], [2, 3, 4], [10, 11, 12]]
    """
    if window_length is not None:
        window_stride = window_length if window_stride is None else window_stride
        check_positive("open_shards()", "window_length", window_length)
        check_positive("open_shards()", "window_stride", window_stride)
    elif window_stride is not None:
        raise ValueError(f"open_shards(): window_stride must be None without window_length, but got {window_stride}")
    shard_paths = find_shard_paths("open_shards()", paths)
    shards = [_map_shard(path, dtype, None if row_shape is None else tuple(row_shape), offset) for path in shard_paths]
    check_same_rows("open_shards()", shard_paths, shards)
    if window_length is None or window_stride is None:
        return ConcatDataset(shards)
    if (max_length := max(map(len, shards))) < window_length:
        raise ValueError(
            f"open_shards(): window_length must be at most {max_length}, the length of the longest shard, but got "
            f"{window_length}"
        )
    return ConcatDataset(
        shard.unfold(0, window_length, window_stride).movedim(-1, 1) for shard in shards if len(shard) >= window_length
    )


def _map_shard(path: str, dtype: DType | None, row_shape: tuple[int, ...] | None, offset: int) -> Tensor:
    if dtype is not None and not path.lower().endswith(".npy"):
        return from_file(path, offset=offset, shape=(-1, *(row_shape or ())), readonly=True, dtype=dtype, device="cpu")
    if offset:
        raise ValueError(f"open_shards(): offset must be 0 for the .npy file {path!r}, but got {offset}")
    (shard,) = map_npy_file("open_shards()", path, 1)
    if dtype not in (None, shard.dtype) or row_shape not in (None, tuple(shard.shape[1:])):
        raise ValueError(
            f"open_shards(): {path!r} must match dtype={dtype} and row_shape={row_shape}, "
            f"but got {_describe_rows(shard)}"
        )
    return shard


def map_npy_file(caller: str, path: str, array_count: int) -> list[Tensor]:
    """Return the first `array_count` arrays of a `.npy` file as read-only tensors over one mapping."""
    from ctensor._io.formats.npy import map_arrays
    from ctensor._io.reader import Source

    with open(path, "rb", buffering=0) as file:
        try:
            tensors = map_arrays(Source(file, "map_readonly"), array_count)
        except ValueError as error:
            hint = "" if path.lower().endswith(".npy") or array_count > 1 else "; pass dtype if it is a raw file"
            raise RuntimeError(f"{caller}: cannot read {path!r}: {error}{hint}") from None
    if not tensors[0].ndim:
        raise ValueError(f"{caller}: {path!r} must have at least 1 dimension, but got a 0-d array")
    return tensors


def find_shard_paths(caller: str, paths: ShardPaths) -> list[str]:
    """Return the files that `paths` names. Raise unless there is at least one, and the process can map all of them."""
    if isinstance(paths, str | bytes | os.PathLike):
        pattern = os.fsdecode(paths)
        shard_paths = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not shard_paths:
            raise FileNotFoundError(f"{caller}: paths must match at least one file, but got {pattern!r}")
    elif not (shard_paths := [os.fsdecode(path) for path in paths]):
        raise ValueError(f"{caller}: paths must contain at least one file, but got none")
    if len(shard_paths) > (available_count := _count_available_mappings()):
        raise OSError(
            f"{caller}: paths must match at most {available_count} files, the number of mappings that vm.max_map_count "
            f"leaves to this process, but got {len(shard_paths)}; raise that limit with sysctl, or use larger shards"
        )
    return shard_paths


def _count_available_mappings() -> float:
    with (
        contextlib.suppress(OSError),
        open("/proc/sys/vm/max_map_count") as limit,
        open("/proc/self/maps", "rb") as maps,
    ):
        return max(int(limit.read()) - maps.read().count(b"\n") - _RESERVED_MAPPING_COUNT, 0)
    return float("inf")  # /proc is not mounted


def _describe_rows(shard: Tensor) -> str:
    return f"{shard.dtype} rows of shape {list(shard.shape[1:])}"


def check_same_rows(caller: str, paths: list[str], shards: list[Tensor]) -> None:
    """Raise ValueError with the paths of two shards whose dtypes or row shapes differ, if there are any."""
    for path, shard in zip(paths, shards, strict=True):
        if shard.dtype is not shards[0].dtype or shard.shape[1:] != shards[0].shape[1:]:
            raise ValueError(
                f"{caller}: all shards must have the same dtype and row shape, but got {_describe_rows(shards[0])} in "
                f"{paths[0]!r} and {_describe_rows(shard)} in {path!r}"
            )
