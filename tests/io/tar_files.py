"""Create checkpoints in the tar format of PyTorch's first releases, which no current release writes."""

import io
import pickle
import struct
import tarfile

import torch

SIZE_FIELD, CHECKSUM_FIELD, TYPE_FIELD = slice(124, 136), slice(148, 156), slice(156, 157)


def create_tar(members):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def create_tar_checkpoint(view=(2, 4)):
    """Return a checkpoint of a matrix, a tensor over a view of the matrix's storage, and an integer tensor."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj):
            return str(obj.start) if isinstance(obj, range) else None

    def dump_values(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    Pickler(state := io.BytesIO(), 2).dump({"matrix": range(10, 11), "view": range(11, 12), "steps": range(12, 13)})
    storages = dump_values(2, (1, "cpu", torch.FloatStorage)) + struct.pack("<q6f", 6, *range(6))
    storages += dump_values((2, "cpu", torch.LongStorage)) + struct.pack("<2q", 1, 7) + dump_values([(3, 1, *view)])
    tensors = dump_values(3, (10, 1, torch.FloatTensor)) + struct.pack("<6q", 2, 2, 3, 1, 2, 0)
    tensors += dump_values((11, 3, torch.FloatTensor)) + struct.pack("<4q", 1, 2, 2, 1)
    tensors += dump_values((12, 2, torch.LongTensor)) + struct.pack("<4q", 1, 1, 1, 0)
    return create_tar(
        {"sys_info": dump_values({}), "pickle": state.getvalue(), "tensors": tensors, "storages": storages}
    )


def replace_tar_header(data, offset, size, member_type):
    """Return `data` with another size and type in the header at byte `offset`, and with that header's checksum."""
    header = bytearray(data[offset : offset + tarfile.BLOCKSIZE])
    header[SIZE_FIELD] = (size | 1 << 95).to_bytes(13, "big", signed=True)[1:]  # GNU's base-256 encoding
    header[TYPE_FIELD], header[CHECKSUM_FIELD] = member_type, b" " * 8
    header[CHECKSUM_FIELD] = b"%06o\0 " % sum(header)
    return data[:offset] + header + data[offset + tarfile.BLOCKSIZE :]
