"""Download checkpoints into PyTorch's cache directory."""

import hashlib
import os
import re
import sys
import urllib.request
from typing import Any
from urllib.parse import urlparse as urlparse

from ctensor._io import serialization
from ctensor._io.destination import open_destination

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # the start of the SHA-256 digest, in a name like "resnet18-f37072fd.pth"
_CHUNK_BYTES = 1 << 20
_hub_directory: str | None = None


def _get_torch_home() -> str:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.expanduser(os.environ.get("TORCH_HOME", default))


def get_dir() -> str:
    """Return the cache directory: the one given to `set_dir`, or else `$TORCH_HOME/hub` or `~/.cache/torch/hub`."""
    return os.path.join(_get_torch_home(), "hub") if _hub_directory is None else _hub_directory


def set_dir(d: str | os.PathLike[str]) -> None:
    """Set the cache directory."""
    global _hub_directory
    _hub_directory = os.path.expanduser(d)


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    """Download `url` to the path `dst`, which is left unchanged on any error.

    The SHA-256 digest must start with `hash_prefix`, if that is given. `progress` reports to a terminal.
    """
    digest, byte_count, shows_progress = hashlib.sha256(), 0, progress and sys.stderr.isatty()
    request = urllib.request.Request(url, headers={"User-Agent": "ctensor.hub"})
    with urllib.request.urlopen(request) as response, open_destination(os.path.expanduser(dst)) as file:
        while chunk := response.read(_CHUNK_BYTES):
            file.write(chunk)
            digest.update(chunk)
            byte_count += len(chunk)
            if shows_progress:
                print(f"{byte_count / 1e6:.0f} MB", end="\r", file=sys.stderr)
        if byte_count != int(expected_count := response.headers.get("Content-Length", byte_count)):
            raise RuntimeError(f"the download of {url} ended after {byte_count} of {expected_count} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(f"invalid hash value: it must start with {hash_prefix}, but got {digest.hexdigest()}")


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Load the checkpoint at `url`, and download it first unless `model_dir` has it.

    `check_hash` verifies a download against the digest in its name. The other arguments are those of `load`.
    """
    directory = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    file_name = file_name or os.path.basename(urlparse(url).path)
    if not os.path.exists(path := os.path.join(directory, file_name)):
        os.makedirs(directory, exist_ok=True)
        print(f"Downloading {url} to {path}", file=sys.stderr)
        match = HASH_REGEX.search(file_name) if check_hash else None
        download_url_to_file(url, path, match[1] if match else None, progress)
    return serialization.load(path, map_location=map_location, weights_only=weights_only)
