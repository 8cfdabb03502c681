"""Mutate files by their structure. Lengths and checksums are updated, so that a mutation reaches the parser."""

import contextlib
import functools
import io
import itertools
import pickle
import pickletools
import re
import tarfile
import zipfile

from ctensor._io.torch_names import CLASSES, GLOBALS
from tests.io.tar_files import create_tar, replace_tar_header

BOUNDARY_INTEGERS = [0, 1, 2, 3, 4, 6, 7, 64, 65, -1, -2, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63), 2**64]
SCALARS = [*BOUNDARY_INTEGERS, None, True, 0.5, (), "", "cpu", "meta", "data", "grad", "imag", "conj", "__class__"]
# Of the many storage classes, tensor types, dtypes and return types, a few represent the rest.
GLOBAL_NAMES = [
    (module, name)
    for module, name in [*CLASSES, *GLOBALS]
    if name in ("FloatStorage", "FloatTensor", "float32", "int64", "max")
    or not re.fullmatch(r"torch(\.cuda|\.return_types)?\.(?!Size|device|Tensor)\w+", f"{module}.{name}")
]
HEADER_TOKENS = [
    b"null", b"None", b"[]", b"{}", b"()", b"1.5", b"true", b"True", b"(", b"{[]}", b"-" * 7000 + b"1", b"0, 2**9",
    b"0, 65536, 65536", b"1, " * 64 + b"1", b"'O'", b"'<U1'", b"'|S0'", b"'|b1'", b"'>f4'", b"'<u8'", b"'<M8[s]'",
    b"'(2,)f4'", b"'f4,,'", b"[('a', 'O')]", b"[('a', 'f4', 9999999999)]", b'"BOOL"', b'"F4"', b'"F8_E8M0"', b'"C64"',
    b'""', b'"."', b'".."', b'"\\u0000"', b'"\\ud800"', b'"mutated"',
]  # fmt: skip


def mutate_bytes(rng, data):
    offset, size = rng.randrange(len(data) or 1), rng.randint(1, 8)
    integer_bytes = (rng.choice(BOUNDARY_INTEGERS) % 2**64).to_bytes(8, "little")
    patch = rng.choice(
        [rng.randbytes(size), b"\xff" * size, integer_bytes[:size], integer_bytes, rng.randbytes(rng.randrange(9))]
    )
    return data[:offset] if rng.random() < 0.1 else data[:offset] + patch + data[offset + size :]


def generate_operand(rng, depth=0):
    """Return opcodes that push one object: a scalar, an early entry of the memo, a global, a container or a call."""
    kind = rng.choice(["scalar", "memo", "memo", "global", *["tuple", "list", "dict", "call", "build"] * (depth < 2)])
    if kind == "scalar":
        return pickletools.optimize(pickle.dumps(rng.choice(SCALARS), 2))[2:-1]
    if kind == "memo":
        return pickle.BINGET + bytes([rng.randrange(14)])
    global_opcode = "c{}\n{}\n".format(*rng.choice(GLOBAL_NAMES)).encode()
    if kind == "global":
        return global_opcode
    item_count = 2 if kind in ("dict", "build") else rng.choice([0, 1, 1, 2, 4])
    items = b"".join(generate_operand(rng, depth + 1) for _ in range(item_count))
    templates = {"tuple": b"(%bt", "list": b"(%bl", "dict": b"(%bd", "call": global_opcode + b"(%btR", "build": b"%bb"}
    return templates[kind] % items


@functools.lru_cache(maxsize=64)
def list_opcodes(data):
    """Return the name and the byte range of each opcode in the pickles that `data` contains."""
    opcode_ranges, stream = [], io.BytesIO(data)
    for match in re.finditer(rb"\x80[\x02\x04]", data):
        stream.seek(match.start())
        with contextlib.suppress(ValueError):
            pairs = itertools.pairwise(list(pickletools.genops(stream)))
            opcode_ranges += [(opcode.name, start, end) for (opcode, _, start), (_, _, end) in pairs]
    return opcode_ranges


def mutate_opcode(rng, data):
    """Remove an opcode of a pickle, replace it by another of its kind, or replace the object that it pushes."""
    name, start, end = rng.choice(opcode_ranges := list_opcodes(data))
    _, source_start, source_end = rng.choice([item for item in opcode_ranges if item[0] == name or rng.random() < 0.02])
    integer_opcode = pickle.dumps(rng.choice(BOUNDARY_INTEGERS), 2)[2:-1]
    replacement = rng.choices(
        [b"", data[source_start:source_end], integer_opcode, data[start:end] + pickle.POP + generate_operand(rng)],
        weights=[1, 2, 2, 5],
    )[0]
    return data[:start] + replacement + data[end:]


def mutate_token(rng, text):
    """Change a number or a string in JSON or in a Python literal."""
    token = rng.choice(tokens := list(re.finditer(rb"""\d+|"[^"]+"|'[^']+'|True|False""", text)))
    if token[0] in (b"True", b"False"):
        return text[: token.start()] + rng.choice([b"True", b"False", b"0"]) + text[token.end() :]
    replacements = [str(rng.choice(BOUNDARY_INTEGERS)).encode(), rng.choice(tokens)[0], rng.choice(HEADER_TOKENS)]
    return text[: token.start()] + rng.choice(replacements) + text[token.end() :]


def mutate_header(rng, data):
    """Change tokens in the header of a safetensors file, or of one of several consecutive .npy arrays."""
    length_offsets = [match.end() for match in re.finditer(rb"\x93NUMPY\x01\x00", data)]
    start, width = (rng.choice(length_offsets), 2) if length_offsets else (0, 8)
    end = start + width + int.from_bytes(data[start : start + width], "little")
    header = data[start + width : end]
    for _ in range(rng.choice([1, 1, 2])):
        header = mutate_token(rng, header)
    return data[:start] + len(header).to_bytes(width, "little") + header + data[end:]


def mutate_zip_record(rng, data):
    source_archive, stream = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    records = {name: source_archive.read(name) for name in source_archive.namelist()}
    name = rng.choice([next(iter(records)), rng.choice(list(records))])
    records[name] = mutate_file(rng, records[name])
    with zipfile.ZipFile(stream, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as target_archive:
        for name, record in records.items():
            target_archive.writestr(name, record)
    return stream.getvalue()


def mutate_tar(rng, data):
    """Change the contents of a member, or the size and the type in its header."""
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        member = rng.choice(archive.getmembers())
        members = {name: archive.extractfile(name).read() for name in archive.getnames()}
    if rng.random() < 0.7:
        return create_tar(members | {member.name: mutate_file(rng, members[member.name])})
    size = rng.choice([member.size, rng.choice(BOUNDARY_INTEGERS), rng.randrange(-4, 5) * tarfile.BLOCKSIZE])
    return replace_tar_header(data, member.offset, size, rng.choice("000012357gxKLS").encode())


def select_mutator(data):
    """Return the function that knows the structure of `data`, or None."""
    if data[257:262] == b"ustar":
        return mutate_tar
    if data.startswith(b"\x93NUMPY\x01") or data[5:10] == b'\0\0\0{"':
        return mutate_header
    return {b"PK": mutate_zip_record, b"\x80\x02": mutate_opcode, b"\x80\x04": mutate_opcode, b'{"': mutate_token}.get(
        data[:2]
    )


def mutate_file(rng, data):
    if (mutate := select_mutator(data)) and rng.random() < 0.75:
        return mutate(rng, data)
    for _ in range(rng.randint(1, 3)):
        data = mutate_bytes(rng, data)
    return data
