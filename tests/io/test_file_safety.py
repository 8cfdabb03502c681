"""A failed save preserves the existing file, and a corrupt or malicious file raises a descriptive error."""

import collections
import io
import json
import os
import pickle
import signal
import stat
import struct
import tempfile
import threading
import zipfile

import numpy as np
import pytest

import ctensor as ct
from ctensor._io.destination import open_destination
from tests.support.processes import run_python

LOAD_ERRORS = (RuntimeError, pickle.UnpicklingError)


@pytest.fixture
def existing_path(tmp_path):
    ct.save(ct.arange(5), tmp_path / "old.pt")
    return tmp_path / "old.pt"


def assert_file_unchanged(existing_path):
    assert ct.load(existing_path).tolist() == [0, 1, 2, 3, 4]
    assert os.listdir(existing_path.parent) == [existing_path.name]


# Saving


@pytest.mark.parametrize("handler, exit_code", [("SIG_DFL", -signal.SIGXFSZ), ("SIG_IGN", 1)])
def test_save_preserves_old_file_if_killed_or_disk_is_full(existing_path, handler, exit_code):
    script = f"""
import resource, signal, sys, ctensor
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
ctensor.save(ctensor.ones(1 << 20), sys.argv[1])
"""
    assert run_python("-c", script, existing_path).returncode == exit_code
    assert ct.load(existing_path).tolist() == [0, 1, 2, 3, 4]
    assert exit_code < 0 or os.listdir(existing_path.parent) == [existing_path.name]


@pytest.mark.parametrize(
    "obj, options, error_type, message",
    [
        ([ct.ones(1), threading.Lock()], {}, TypeError, "lock"),
        (ct.ones(1), {"format": "safetensors"}, TypeError, "dict of tensors"),
        ({"x": 3}, {"format": "safetensors"}, TypeError, "got int for 'x'"),
        ({"x": ct.ones(1, dtype=ct.cdouble)}, {"format": "safetensors"}, TypeError, "'x' must .* got complex128"),
        ({"x": ct.ones(1)}, {"format": "safetensors", "metadata": {"a": 1}}, TypeError, "strings"),
        ({"x": ct.ones(1).bfloat16()}, {"format": "npz"}, TypeError, "'x' must .* got bfloat16"),
        ({"x": ct.ones(1)}, {"format": "npy"}, TypeError, "must be a tensor"),
        (ct.ones(1), {"format": "h5"}, ValueError, "h5"),
        (ct.ones(1), {"metadata": {}}, ValueError, "format must be 'safetensors'"),
        (ct.ones(1), {"pickle_protocol": 0}, ValueError, "binary protocol"),
        (ct.ones(1), {"pickle_protocol": 99}, ValueError, "protocol must be"),
        (ct.ones(1), {"pickle_module": "pickle"}, TypeError, "pickle_module must have"),
    ],
)
def test_save_preserves_old_file_on_invalid_arguments(existing_path, obj, options, error_type, message):
    with pytest.raises(error_type, match=message):
        ct.save(obj, existing_path, **options)
    assert_file_unchanged(existing_path)


def test_save_preserves_permissions_and_symlinks(existing_path):
    existing_path.chmod(0o640)
    link = existing_path.with_name("link.pt")
    link.symlink_to(existing_path.name)
    ct.save(ct.ones(1), link)
    assert link.is_symlink()
    assert (stat.S_IMODE(existing_path.stat().st_mode), ct.load(existing_path).tolist()) == (0o640, [1])
    existing_path.with_name("plain").touch()
    ct.save(ct.ones(1), existing_path.with_name("new.pt"))
    assert existing_path.with_name("new.pt").stat().st_mode == existing_path.with_name("plain").stat().st_mode


def test_save_syncs_before_rename(existing_path, monkeypatch):
    events = []
    for name in ("fsync", "replace"):
        os_function = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *args, name=name, os_function=os_function: events.append(name) or os_function(*args)
        )
    ct.save(ct.ones(1), existing_path)
    assert events == ["fsync", "replace", "fsync"]


def test_save_overwrites_file_that_its_input_maps(existing_path):
    mapped_tensor = ct.load(existing_path, mmap=True)
    ct.save([mapped_tensor, mapped_tensor + 1], existing_path)
    assert mapped_tensor.tolist() == ct.load(existing_path)[0].tolist() == [0, 1, 2, 3, 4]


def test_save_writes_to_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=ct.save, args=(ct.ones(2), tmp_path / "pipe"))
    writer.start()
    assert ct.load(tmp_path / "pipe").tolist() == [1, 1]
    writer.join()


@pytest.mark.parametrize("is_named", [True, False])
def test_save_is_visible_through_open_temporary_file(tmp_path, is_named):
    with (tempfile.NamedTemporaryFile if is_named else tempfile.TemporaryFile)(dir=tmp_path) as file:
        path = file.name if is_named else f"/proc/self/fd/{file.fileno()}"
        with pytest.raises(RuntimeError, match="stop"), open_destination(path) as sink:
            sink.write(b"half")
            raise RuntimeError("stop")
        assert file.read() == b""
        ct.save(ct.ones(2), path)
        assert ct.load(file).tolist() == [1, 1]
    assert os.listdir(tmp_path) == []


def test_save_raises_on_full_non_blocking_pipe():
    descriptors = os.pipe2(os.O_NONBLOCK)
    with open(descriptors[0], "rb"), open(descriptors[1], "wb", buffering=0) as file, pytest.raises(BlockingIOError):
        ct.save(ct.ones(1 << 20), file)


def test_save_reports_missing_directory_with_target_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/a\.pt"):
        ct.save(ct.ones(1), tmp_path / "absent" / "a.pt")


# Loading


def encode_string(value):
    return b"X" + struct.pack("<I", len(value)) + value.encode()


def encode_value(value):
    return pickle.dumps(value, 2)[2:-1]


def encode_tensor(numel=4, offset=0, shape=(4,), strides=(1,), key="0"):
    storage = (
        b"("
        + encode_string("storage")
        + b"ctorch\nFloatStorage\n"
        + encode_string(key)
        + encode_string("cpu")
        + encode_value(numel)
        + b"tQ"
    )
    return (
        b"ctorch._utils\n_rebuild_tensor\n("
        + storage
        + encode_value(offset)
        + encode_value(shape)
        + encode_value(strides)
        + b"tR"
    )


def create_archive(opcodes):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as file:
        file.writestr("x/data.pkl", b"\x80\x02" + opcodes + b".")
        file.writestr("x/data/0", np.float32([1, 2, 3, 4]).tobytes())
    return io.BytesIO(stream.getvalue())


def test_create_archive_returns_valid_file():
    assert ct.load(create_archive(encode_tensor(offset=1, shape=(2,), strides=(2,)))).tolist() == [2, 4]


EXPANDED_TENSOR = encode_tensor(shape=(2**40,), strides=(0,))


def encode_state(name, value):
    return b"}" + encode_string(name) + value + b"s"


def encode_parameter(data, state):
    return b"ctorch._utils\n_rebuild_parameter_with_state\n(" + data + b"\x89N" + state + b"tR"


def encode_device_tensor(data):
    return b"ctorch._utils\n_rebuild_xla_tensor\n(" + data + b"ctorch\nfloat32\n" + encode_string("cpu") + b"\x89tR"


def encode_ordered_dict(attribute_name, value):
    return b"ccollections\nOrderedDict\n)R" + encode_state(attribute_name, value) + b"b"


BYTEARRAY_CLASS, HUGE_SIZE = b"c__builtin__\nbytearray\n", encode_value(2**40)
NULL_ARRAY_INTERFACE = encode_value({"data": (8, False), "shape": (4,), "typestr": "<f4", "version": 3})
MALICIOUS_PICKLES = {
    "byte 80 modifies an object": encode_ordered_dict("__setstate__", BYTEARRAY_CLASS) + HUGE_SIZE + b"b",
    "byte 74 modifies an object": encode_ordered_dict("append", BYTEARRAY_CLASS) + HUGE_SIZE + b"a",
    "grew inside another": b"c__builtin__\nset\n]q\x00\x85h\x00K\x01" + b"2\x86" * 80 + b"a0R",
    "strides must be integers, but got Tensor": encode_tensor().removesuffix(b"tR")
    + b"0"
    + EXPANDED_TENSOR
    + b"\x85tR",
    "byte 5 modifies an object": b"NQNb",
    "attribute 'append' must not be callable, but got type": encode_parameter(
        encode_tensor(), encode_state("append", BYTEARRAY_CLASS)
    ),
    "must name its slots, but got 'real'": encode_parameter(encode_tensor(), encode_value((None, {"real": 1}))),
    "storage must be a storage, but got OrderedDict": b"ctorch._utils\n_rebuild_tensor_v3\n(%bNNNNN%btR"
    % (encode_ordered_dict("ensure_native_byte_order", BYTEARRAY_CLASS), HUGE_SIZE),
    "data must be a tensor or an array, but got OrderedDict": encode_device_tensor(
        encode_ordered_dict("__array_interface__", NULL_ARRAY_INTERFACE)
    ),
    "must copy at most .* need at least 4398046511104": encode_device_tensor(EXPANDED_TENSOR),
    "must copy at most .* need at least 201326592": encode_device_tensor(encode_tensor(shape=(2**24,), strides=(0,)))
    * 3,
    "posix.getpid, which could run any code": b"cposix\ngetpid\n)R",
    "builtins.eval": b"\x8c\x08builtins\x8c\x04eval\x93",
    "torch.load, which could run any code": b"ctorch\nload\n",
    "codec 'hex'": b"c_codecs\nencode\n" + encode_string("a") + encode_string("hex") + b"\x86R",
    "bytearray .* but got int": b"c__builtin__\nbytearray\n" + encode_value(2**40) + b"\x85R",
    "bytearray .* but got Tensor": b"c__builtin__\nbytearray\n" + EXPANDED_TENSOR + b"\x85R",
    "set .* but got Tensor": b"c__builtin__\nset\n" + EXPANDED_TENSOR + b"\x85R",
    "strides .* but got Tensor": encode_tensor().removesuffix(b"tR") + b"0" + EXPANDED_TENSOR + b"tR",
    "arguments .* but got Tensor": b"ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_tensor\nN%bNtR"
    % EXPANDED_TENSOR,
    "attributes must be a dict, but got list": encode_tensor() + b"]" + EXPANDED_TENSOR + b"ab",
    "modifies the global .*set": b"Nq\x01c__builtin__\nset\n\x94h\x01Nb",  # MEMOIZE overwrites the entry 1
    "byte 11 extends past its frame": b"\x95" + struct.pack("<Q", 2) + encode_value(2**20),
    "byte 12 extends past its frame": b"\x95" + struct.pack("<Q", 10) + b"N\x95" + struct.pack("<Q", 1),
    "modifies the global collections.OrderedDict": b"ccollections\nOrderedDict\n}" + encode_string("target") + b"Nsb",
    "calls the result of collections.OrderedDict": b"ccollections\nOrderedDict\n)R)R",
    "assigns an item of the result of torch._utils": encode_tensor() + b"K\x00K\x01s",
    "requires a dict": b"]K\x00K\x01s",
    "takes 1 positional argument": b"ctorch\nFloatTensor\n" + encode_value(2**40) + b"\x85R",
    "torch.qint8, which could run any code": b"ctorch\nqint8\n)R",
    "must be hashed or copied": b"c__builtin__\nset\n]K\x01" + b"2\x86" * 80 + b"a\x85R",
    "entries to calls that may copy them": b"c__builtin__\nset\nq\x00](%be\x85q\x01" % (b"K\x01" * 10_000)
    + b"h\x00h\x01R" * 1000,
    "passes more than": b"c__builtin__\nset\nq\x00h\x00](%be\x85R\x85q\x01" % (b"K\x01" * 10_000)
    + b"h\x00h\x01R" * 1000,  # copies of a call's result
    "pickle of .* bytes passes": b"ctorch._tensor\n_rebuild_from_type_v2\nq\x00(NN(](%bet}tq\x01" % (b"K\x01" * 10_000)
    + b"h\x00h\x01R" * 1000,  # the list is an argument of an indirect call
    "nested more than 500": b"})" + b"\x85" * 100_000 + b"Ns",
    "refers to more than": b"}K\x01" + b"2\x86" * 80 + b"Ns",
    "memo index 2147483647": b"Nr\xff\xff\xff\x7f",
    "does not end within": b"\x8e" + struct.pack("<Q", 2**40),
    "lacks operands": b"t",
    "'0' must have a record of 1099511627776 bytes, but got 16": encode_tensor(numel=2**38),
    "no such record": encode_tensor(key="1"),
    "out of bounds for a storage of 4": encode_tensor(offset=1),
    "overflow int64": encode_tensor(strides=(2**62,)),
    "negative strides": encode_tensor(offset=3, strides=(-1,)),
}


@pytest.mark.parametrize("message", MALICIOUS_PICKLES)
def test_load_rejects_malicious_pickles(message):
    with pytest.raises(LOAD_ERRORS, match=message):
        ct.load(create_archive(MALICIOUS_PICKLES[message]))


def test_load_keeps_callable_attribute_of_trusted_file():
    opcodes = encode_parameter(encode_tensor(), encode_state("append", BYTEARRAY_CLASS))
    assert ct.load(create_archive(opcodes), weights_only=False).append is bytearray


@pytest.mark.parametrize("protocol", [2, 4])
def test_load_accepts_cyclic_containers(tmp_path, protocol):
    items, parameter = [], ct.nn.Parameter(ct.ones(1))
    parameter.items = items
    items += [items, (items, {1, 2}), collections.OrderedDict(items=items), parameter, *range(2000)]
    ct.save({"items": items}, tmp_path / "cycle.pt", pickle_protocol=protocol)
    loaded = ct.load(tmp_path / "cycle.pt")["items"]
    assert loaded is loaded[0] is loaded[1][0] is loaded[2]["items"] is loaded[3].items


def create_header_entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": [end - begin] if shape is None else shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    "header, message",
    [
        ({"a": create_header_entry(0, 3), "b": create_header_entry(2, 4)}, "'b' starts at byte"),
        ({"a": create_header_entry(0, 1), "b": create_header_entry(2, 4)}, "'b' starts at byte"),
        ({"a": create_header_entry(0, 3)}, "tensors end at byte"),
        ({"a": create_header_entry(0, 2**40)}, "tensors end at byte"),
        ({"a": create_header_entry(0, 4, "F32", [2])}, "matches dtype F32 and shape .2., but got 4 bytes"),
        ({"a": create_header_entry(0, 4, shape=[-2, -2])}, "must have a valid dtype, shape"),
        ({"a": create_header_entry(0, 1, shape={})}, "must have a valid dtype, shape"),
        ({"a": create_header_entry(0, 4, ["U8"])}, "must have a valid dtype, shape"),
        ({"a": [1]}, "must have a valid dtype, shape"),
        ({"a": create_header_entry(0, 4, "F6_E2M3")}, "F6_E2M3"),
        ({"a": create_header_entry(0, 4), "__metadata__": {"n": 1}}, "__metadata__ must map strings to strings"),
        ('{"a": {}, "a": {}}', "'a' twice"),
        ('{"a": ' + "[" * 100_000, "RecursionError"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_load_rejects_invalid_safetensors_header(header, message):
    header_bytes = (header if isinstance(header, str) else json.dumps(header)).encode()
    with pytest.raises(RuntimeError, match=message):
        ct.load(io.BytesIO(len(header_bytes).to_bytes(8, "little") + header_bytes + bytes(4)))


def test_load_rejects_invalid_npy_files(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([None]))
    with pytest.raises(RuntimeError, match=r"objects\.npy.*pickled Python objects"):
        ct.load(tmp_path / "objects.npy")
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    with pytest.raises(RuntimeError, match="needs 8796093022208 bytes"):
        ct.load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize(
    "shape, message",
    [
        ("(", "invalid .npy header"),
        ("{[]}", "invalid .npy header"),
        pytest.param("-" * 9000 + "1", "invalid .npy header", id="nested"),
        ("(True,)", "non-negative sizes"),
        pytest.param(str((1,) * 65), "at most 64", id="65 dimensions"),
        (str((0, 2**40, 2**40)), "overflow int64"),
    ],
)
@pytest.mark.parametrize("read", [ct.load, ct.utils.data.open_shards, ct.utils.data.RaggedDataset.from_files])
def test_npy_readers_name_file_with_invalid_header(tmp_path, read, shape, message):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    (tmp_path / "a.npy").write_bytes(np.lib.format.magic(1, 0) + struct.pack("<H", len(header)) + header + bytes(4))
    with pytest.raises(RuntimeError, match=rf"a\.npy.*{message}"):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.pt", "a.npz"])
def test_load_verifies_checksums_unless_mmap(tmp_path, name):
    ct.save({"x": ct.full((100,), 7, dtype=ct.uint8)}, tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"\7" * 100, b"\7" * 99 + b"\6"))
    with pytest.raises(RuntimeError, match=rf"{name}.*the record .* is corrupt: the CRC-32"):
        ct.load(tmp_path / name)
    assert ct.load(tmp_path / name, mmap=True)["x"][-1] == 6


class UserModule(ct.nn.Module):
    pass


def test_load_does_not_report_missing_class_as_corruption(tmp_path, monkeypatch):
    ct.save(UserModule(), tmp_path / "a.pt")
    monkeypatch.delitem(globals(), "UserModule")
    with pytest.raises(RuntimeError, match=r"a\.pt': AttributeError: .*UserModule"):
        ct.load(tmp_path / "a.pt", weights_only=False)


def test_load_does_not_report_map_location_error_as_corruption(existing_path):
    with pytest.raises(RuntimeError, match=r"old\.pt': ZeroDivisionError"):
        ct.load(existing_path, map_location=lambda storage, location: 1 / 0)
