"""Tensors and storages as Python objects: attributes, lifetime, subclasses, copies and pickles."""

import copy
import gc
import operator
import pickle
import sys
import weakref
from typing import Generic, TypeVar

import numpy as np
import pytest

import ctensor
from tests.support.processes import get_python_output
from tests.support.reference import (
    ALL_DTYPES,
    assert_both_raise,
    assert_matches_torch,
    make_random_array,
    make_tensor,
    to_numpy,
)

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage")
COPY_FUNCTIONS = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


class Subclass(ctensor.Tensor):
    pass


class SlotsSubclass(ctensor.Tensor):
    __slots__ = ("unit",)


class StatefulSubclass(ctensor.Tensor):
    def __getstate__(self):
        return self.unit.upper()

    def __setstate__(self, state):
        self.unit = state.lower()


@pytest.mark.parametrize(
    "code",
    [
        "x.size(), x.size(-1), x.size(np.int64(0)), x.stride(), x.stride(0), x.storage_offset(), len(x)",
        "x.dim(), x.ndim, x.numel(), x.nbytes, x.itemsize, x.element_size(), x.is_cuda, x.is_cpu, x.get_device()",
        "x.is_contiguous(), x[0].is_contiguous(memory_format=t.preserve_format), x.is_floating_point(), x.is_signed()",
        "x.tolist(), x[0, 0].item(), int(x[0, 0]), float(x[:1, :1]), complex(x[0, 0]), bool(x[0, 0])",
        "float(t.tensor(2 + 0j)), [5, 6][t.tensor(1)], x.data_ptr() - x.untyped_storage().data_ptr()",
        "t.is_tensor(x), t.is_tensor(None), t.is_storage(x), t.is_storage(x.storage())",
        "t.is_storage(x.untyped_storage())",
        "len(s := x.storage()), s.nbytes(), s[-1], list(s), s.element_size(), s.is_cuda, s.untyped().tolist()",
        "x.storage().__setitem__(5, -1), x.storage().__setitem__(slice(6, 8), 0), x",
        "x.storage().fill_(3).tolist(), x", "x.storage().clone().fill_(3).tolist(), x",
        "x.storage().copy_(t.ones(12).storage()).tolist(), x", "[x.storage().resize_(20), len(x.storage()), x][1:]",
        "t.UntypedStorage([1, 2]).tolist(), t.UntypedStorage(3).nbytes()",
        "t.TypedStorage([1, 2], dtype=t.int8).tolist()", "x.storage().copy_(t.arange(6).storage()).tolist()",
        "x.untyped_storage().copy_(t.ones(12).storage()).tolist(), x",
    ],
)  # fmt: skip
def test_tensor_and_storage_methods_match_pytorch(code):
    assert_matches_torch(
        lambda library: eval(code, {"t": library, "np": np, "x": library.arange(12.0).view(3, 4)[1:].t()})
    )


@pytest.mark.parametrize(
    "code",
    [
        "x.size(1)", "x.size(0.5)", "x.stride(0.5)", "x[0].size(0)", "len(x[0])", "x.item()", "int(x)", "bool(x)",
        "float(t.tensor(1j))", "[1][x[0]]", "x.storage()[2]", "x.storage().copy_(t.ones(3).storage())",
        "t.UntypedStorage(-1)", "copy.deepcopy(x.requires_grad_() * 2)", "setattr(x, 'shape', (2,))",
        "x.storage().copy_(x)", "x.storage().copy_(x.double().storage())", "x.storage()[:1]",
        "t.TypedStorage(np.array([1, 2]))", "t.TypedStorage(3, wrap_storage=x.untyped_storage(), dtype=x.dtype)",
        "t.TypedStorage(wrap_storage=x.storage(), dtype=x.dtype)",
    ],
)  # fmt: skip
def test_invalid_call_raises_like_pytorch(code):
    assert_both_raise(lambda library: eval(code, {"t": library, "copy": copy, "x": library.ones(2)}))


def test_index_protocol_requires_0d_integer_tensor():
    assert np.ones((3, 4))[ctensor.tensor([1])].shape == (1, 4)
    for value in ([1], True):
        with pytest.raises(TypeError, match="0-d integer"):
            operator.index(ctensor.tensor(value))


def test_storage_in_use_cannot_shrink():
    x = ctensor.ones(2)
    with pytest.raises(RuntimeError, match="shrink"):
        x.untyped_storage().resize_(0)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    "write",
    [
        "x.add_(1)", "x[0] = 1", "x[x == 0] = 1", "x[[0]] = 1", "x[1:].zero_()", "x.data.fill_(1)", "x.copy_(x + 1)",
        "x.uniform_()", "x.random_()", "x.exponential_()", "t.sin(x, out=x)", "t.ones(3, out=x)", "x.storage()[0] = 1",
        "x.untyped_storage().fill_(1)", "x.resize_(9)", "t.empty(0).set_(x).fill_(1)", "copy.copy(x).fill_(1)",
    ],
)  # fmt: skip
def test_read_only_tensor_rejects_writes(write):
    x = ctensor.frombuffer(bytes(12), dtype=ctensor.float32)
    with pytest.raises(RuntimeError, match=r"read-only|borrowed"):
        exec(write, {"t": ctensor, "x": x, "copy": copy})
    assert x.tolist() == [0, 0, 0]
    assert (x.readonly, x.clone().readonly, copy.deepcopy(x).readonly) == (True, False, False)


@pytest.mark.parametrize("cls", [ctensor.Tensor, Subclass])
def test_tensor_supports_attributes_weak_references_and_cycles(cls):
    x = cls([1, 2])
    x.__dict__ = {"name": "x"}
    x.self_reference = x
    assert (x.name, {x: 1}[x]) == ("x", 1)
    tensor_ref = weakref.ref(x)
    assert tensor_ref() is x
    del x
    gc.collect()
    assert tensor_ref() is None


def test_free_list_resets_tensor_state():
    for _ in range(3):
        x = ctensor.ones(2, requires_grad=True)
        x[:1].sum().backward()
        del x
        new_tensors = [ctensor.ones(1) for _ in range(9)]
        assert not any(
            tensor.requires_grad or tensor.grad is not None or tensor._base is not None or vars(tensor)
            for tensor in new_tensors
        )


def test_long_gradient_chain_is_freed_without_recursion():
    code = """if True:
        import ctensor
        x = None
        for _ in range(300_000):
            x, previous = ctensor.ones(1), x
            x.grad = previous
        del x, previous
        print("freed")
    """
    assert get_python_output(code) == "freed"


def test_instances_release_their_class():
    gc.collect()
    initial_count = sys.getrefcount(Subclass)
    for _ in range(100):
        Subclass([1]) + 1
    assert sys.getrefcount(Subclass) == initial_count


@pytest.mark.parametrize(
    "code",
    ["x + 1", "1 - x", "t.ones(2) * x", "x[0]", "x.T", "x.detach()", "x.max(0).indices", "next(iter(x))", "x.double()",
     "t.cat([t.ones(1, 2), x])", "t.zeros_like(x)", "x.new_ones(1)", "t.add(t.ones(2), other=x)", "x.add_(1)"],
)  # fmt: skip
def test_operator_result_preserves_subclass(code):
    def compute_results(library):
        result = eval(code, {"t": library, "x": type("Subclass", (library.Tensor,), {})([[1, 2]])})
        return type(result).__name__, result

    assert assert_matches_torch(compute_results)[0] == "Subclass"


def test_torch_function_receives_each_call_once():
    def compute_results(library):
        recorded_calls = []

        class LoggingTensor(library.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                if func is not library.Tensor.__repr__:
                    recorded_calls.append((func.__name__, func is library.sum, repr(args), list(kwargs or {})))
                return super().__torch_function__(func, types, args, kwargs)

        library.sum(LoggingTensor([1, 2]).sin(), dim=0)
        return recorded_calls

    assert len(assert_matches_torch(compute_results)) == 2


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    "code",
    ["t.as_tensor(x)", "t.as_tensor(data=x, dtype=t.int8)", "t.asarray(x)", "t.asarray(x, copy=True)", "t.tensor(x)",
     "t.ones(1).new_tensor(x)", "x.new_tensor([1])"],
)  # fmt: skip
def test_conversion_reads_subclass_as_plain_data(code):
    def compute_results(library):
        recorded_names = []

        class LoggingTensor(library.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                recorded_names.append(func.__name__)
                return super().__torch_function__(func, types, args, kwargs)

        x = LoggingTensor([1, 2])
        result = eval(code, {"t": library, "x": x})
        return type(result).__name__, result is x, list(recorded_names), result.tolist()

    assert_matches_torch(compute_results)


def test_result_has_most_derived_subclass():
    child_class, unrelated_class = type("Child", (Subclass,), {}), type("Unrelated", (ctensor.Tensor,), {})
    non_overriding_class = type("Plain", (ctensor.Tensor,), {"__torch_function__": None})
    assert type(Subclass([1]) + child_class([1])) is child_class
    assert type(non_overriding_class([1]) + 1) is ctensor.Tensor
    with pytest.raises(TypeError, match="__torch_function__"):
        ctensor.add(Subclass([1]), unrelated_class([1]))


def test_subclass_supports_multiple_inheritance():
    class GenericTensor(ctensor.Tensor, Generic[TypeVar("T")]):
        pass

    assert GenericTensor[int]([1]).tolist() == [1]


def test_gradients_pass_through_subclasses():
    def compute_gradients(library):
        cls = type("Subclass", (library.Tensor,), {})
        x, leaf, result = (
            library.ones(2, requires_grad=True),
            library.Tensor._make_subclass(cls, library.ones(2), True),
            cls([3, 4]),
        )
        (x.as_subclass(cls) * leaf * result.requires_grad_()).sum().backward()
        return x.grad, leaf.grad, result.grad, leaf.is_leaf

    assert_matches_torch(compute_gradients)


@pytest.mark.parametrize("copy_function", COPY_FUNCTIONS)
@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_copy_preserves_values(copy_function, dtype):
    x = make_tensor(ctensor, make_random_array(np.random.default_rng(0), (3, 4), dtype))
    for view in (x, x.t(), x[1, 2], x[:1, 1], x[:0], x[::-1, ::-2], x[0].expand(2, 4)):
        copied_tensor = copy_function(view)
        assert (copied_tensor.dtype, copied_tensor.shape, copied_tensor.tolist()) == (
            view.dtype,
            view.shape,
            view.tolist(),
        )
        assert np.shares_memory(copied_tensor.numpy(), x.numpy()) == (copy_function is copy.copy and view.numel() > 0)


@pytest.mark.parametrize("copy_function", COPY_FUNCTIONS)
@pytest.mark.parametrize("cls", [ctensor.Tensor, Subclass, SlotsSubclass, StatefulSubclass])
def test_copy_preserves_class_and_state(copy_function, cls):
    x = cls([1, 2]).requires_grad_()
    x.unit = "kg"
    copied_tensor = copy_function(x)
    assert (type(copied_tensor), copied_tensor.unit, copied_tensor.requires_grad, copied_tensor.is_leaf) == (
        cls,
        "kg",
        True,
        True,
    )


@pytest.mark.parametrize("copy_function", COPY_FUNCTIONS)
def test_storage_copy_has_separate_memory(copy_function):
    for storage in (ctensor.arange(3).storage(), ctensor.arange(3).untyped_storage()):
        copied_storage = copy_function(storage)
        assert (type(copied_storage), copied_storage.tolist()) == (type(storage), storage.tolist())
        assert copied_storage.data_ptr() != storage.data_ptr()


def test_deepcopy_preserves_aliasing_and_gradients():
    def compute_results(library):
        x, leaf = library.arange(6.0), library.ones(2, requires_grad=True)
        leaf.grad = library.full((2,), 3.0)
        base, view, copied_leaf = copy.deepcopy([x, x[1::2], leaf])
        view.zero_()
        return x, base, view.stride(), copied_leaf.grad

    assert_matches_torch(compute_results)


def test_non_leaf_is_pickled_as_leaf():
    assert_matches_torch(
        lambda library: (
            x := pickle.loads(pickle.dumps(library.ones(2, requires_grad=True) * 2)),
            x.requires_grad,
            x.is_leaf,
        )
    )


def test_pickled_view_contains_only_its_elements():
    assert pickle.dumps(ctensor.arange(100_000)[4:0:-2]) == pickle.dumps(ctensor.tensor([4, 2]))


def test_stored_pickles_load():
    pickle_bytes = (
        b"\x80\x03cctensor._interop.pickling\nrebuild_tensor\n(C\x08\x00\x00\x80?\x00\x00\x00\xc0"
        b"X\x07\x00\x00\x00float32K\x02K\x01\x86\x88tR}X\x04\x00\x00\x00unitX\x02\x00\x00\x00kgsb."
    )
    x = pickle.loads(pickle_bytes)
    assert (to_numpy(x).tolist(), x.dtype, x.requires_grad, x.unit) == ([[1], [-2]], ctensor.float32, True, "kg")
    with pytest.raises(ValueError, match="8 bytes"):
        pickle.loads(pickle_bytes.replace(b"K\x02", b"K\x03"))


def test_unused_storage_can_shrink():
    tensor = ctensor.arange(4, dtype=ctensor.uint8)
    storage = tensor.untyped_storage()
    with pytest.raises(RuntimeError, match="shrink"):
        storage.resize_(2)
    del tensor
    assert storage.resize_(2).tolist() == [0, 1]


def test_gradient_cycle_is_collected():
    tensor = ctensor.ones(1000)
    tensor.grad = tensor.view(1000)
    gc.collect()
    initial_bytes = ctensor.cpu.memory_allocated()
    del tensor
    gc.collect()
    assert ctensor.cpu.memory_allocated() <= initial_bytes - 4000


def test_data_attribute_preserves_subclass():
    class LocalSubclass(ctensor.Tensor):
        pass

    assert type(LocalSubclass([1.0]).data) is LocalSubclass
