"""Explain why a file is in none of the formats that `load` reads."""

import re
import struct
import tokenize
import zipfile
import zlib

from ctensor._io.reader import Source

_FORMAT_CONSTRAINT = "f must be a .pt, safetensors, .npy or .npz file"
_COMPRESSION_HINT = "decompress it, or pass {}.open(path) as f"
_DOWNLOAD_HINT = "a download probably saved an error or login page instead"
# Patterns for the first bytes of a file, with a description of the file and a remedy.
_SIGNATURES = {
    rb"version https://(git-lfs|hawser)\.": "a Git LFS pointer; run `git lfs pull` to download the file",
    rb"(\.\./|\.git)*/annex/objects/": "a git-annex pointer; run `git annex get` to download the file",
    rb"(?is)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype html|html|head|body)": f"an HTML page; {_DOWNLOAD_HINT}",
    rb"(\xef\xbb\xbf)?\s*<[?!a-zA-Z]": f"an XML or HTML document; {_DOWNLOAD_HINT}",
    rb"\x1f\x8b": f"a file compressed with gzip; {_COMPRESSION_HINT.format('gzip')}",
    rb"BZh\d": f"a file compressed with bzip2; {_COMPRESSION_HINT.format('bz2')}",
    rb"\xfd7zXZ\0": f"a file compressed with xz; {_COMPRESSION_HINT.format('lzma')}",
    rb"\x28\xb5\x2f\xfd": "a file compressed with Zstandard; decompress it",
    rb"7z\xbc\xaf|Rar!": "a 7-Zip or RAR archive; extract it",
    rb"\x89HDF": "an HDF5 file; read it with h5py",
    rb"GGUF": "a GGUF file; read it with gguf",
    rb"\x80[\x02-\x05].{30}": "a pickle that save() did not write; read it with pickle.load if you trust it",
    rb"\0{64}": "a file that starts with zero bytes; a download or a copy is probably incomplete",
}
_MIN_FILE_BYTES = 32  # enough to recognize every format

# The exceptions that indicate a corrupt file: those of zipfile, zlib, struct, json and NumPy's header parser, and those
# of an unpickler that passes malformed arguments to the allowed globals.
PARSE_ERRORS = (
    AttributeError, EOFError, LookupError, NotImplementedError, OverflowError, RecursionError, SyntaxError, TypeError,
    ValueError, struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


class EndOfFileError(RuntimeError, EOFError):
    """No bytes are left to load. It is an EOFError too, so a loop over consecutive objects ends as in PyTorch."""


def create_format_error(source: Source, head: bytes | bytearray) -> Exception:
    """Return the error for an unrecognized file that starts with `head`."""
    if source.start and not head:
        return EndOfFileError(
            f"f must have unread bytes, but its position, {source.start}, is at the end; call seek(0) to rewind it"
        )
    if not head:
        return EndOfFileError("f must not be empty, but got 0 bytes; a download or a save is probably incomplete")
    for pattern, description in _SIGNATURES.items():
        if re.match(pattern, head, re.DOTALL):
            return ValueError(f"{_FORMAT_CONSTRAINT}, but got {description}")
    message = f"{_FORMAT_CONSTRAINT}, but got a file that starts with {bytes(head[:64])!r}"
    if source.start:
        return ValueError(f"{message} at position {source.start}; call seek(0) to rewind it")
    if source.size < _MIN_FILE_BYTES:
        return ValueError(f"{message}, and with {source.size} bytes it may be truncated")
    return ValueError(message)
