"""Sharded checkpoints: a JSON index whose "weight_map" gives the file that contains each tensor."""

import json
import os
import reprlib
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from ctensor._io.reader import Source

MAX_INDEX_BYTES = 1 << 30


def is_json_object(head: bytes | bytearray) -> bool:
    """Return whether `head` starts a JSON object in any encoding that `json.loads` accepts."""
    return head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def read_index(source: Source) -> dict[str, Any]:
    if source.size > MAX_INDEX_BYTES:
        raise ValueError(f"a JSON index must have at most {MAX_INDEX_BYTES} bytes, but got {source.size}")
    try:
        index = json.loads(source.read(0, source.size))
    except ValueError as error:
        raise ValueError(f"the shard index is truncated or invalid JSON: {error}") from error
    if not isinstance(index.get("weight_map"), dict):
        raise ValueError(f"a JSON file must be a shard index with a 'weight_map' object, but got {reprlib.repr(index)}")
    if not isinstance(index.get("metadata") or {}, dict):
        raise ValueError(f"the index's metadata must be a JSON object, but got {reprlib.repr(index['metadata'])}")
    return index


def _resolve_shard_path(index_path: str, file_name: Any) -> str:
    if not isinstance(file_name, str) or file_name.startswith("/") or ".." in PurePosixPath(file_name).parts:
        raise ValueError(f"a shard must be a path within the index's directory, but got {reprlib.repr(file_name)}")
    # Symlinks stay unresolved: in a Hugging Face cache, the index and the shards link to blobs with other names.
    # PurePosixPath normalizes the name, so that each file is read once.
    return os.path.join(os.path.dirname(index_path), PurePosixPath(file_name))


def read_shards(source: Source, index_path: str | None, read_shard: Callable[[str], Any]) -> dict[str, Any]:
    """Return the entries of all shards, in the order of the index. Entries that it does not list come last."""
    weight_map = read_index(source)["weight_map"]
    if index_path is None:
        raise ValueError("f must be a path for a shard index, to locate the shards, but got a file object")
    paths = {name: _resolve_shard_path(index_path, file_name) for name, file_name in weight_map.items()}
    shards: dict[str, Any] = dict.fromkeys(paths.values())
    for path in shards:
        os.stat(path)  # report a missing shard before reading the others
    for path in shards:
        shards[path] = read_shard(path)
        if not isinstance(shards[path], Mapping):
            raise ValueError(f"the shard {path!r} must contain a dict, but got {type(shards[path]).__name__}")
    for name, path in paths.items():
        if name not in shards[path]:
            raise ValueError(f"weight_map assigns {name!r} to {path!r}, which does not contain that tensor")
    entries = {name: shards[path][name] for name, path in paths.items()}
    for path, shard in shards.items():
        for name in shard:
            if name in entries and name not in paths:
                raise ValueError(f"{name!r} is in {path!r} and in another shard, but not in weight_map")
            entries.setdefault(name, shard[name])
    return entries
