"""A result may overwrite an operand that no code can read again, and must equal the result in new memory."""

import functools
import itertools
import operator
import pickle
import threading
import weakref

import numpy as np
import pytest

import ctensor
from ctensor._spec.pointwise import POINTWISE
from tests.support.processes import get_python_output

SHAPE = 1030, 1, 1021  # more than 1 MiB in every dtype
DTYPES = [ctensor.bool, ctensor.uint8, ctensor.int32, ctensor.bfloat16, ctensor.float32, ctensor.complex64]


@functools.cache
def get_values(dtype=ctensor.float32, seed=0):
    return (ctensor.rand(SHAPE, generator=ctensor.Generator().manual_seed(seed)) * 5 + 1).to(dtype)


class TemporaryFactory:
    """Creates temporaries, and records their addresses."""

    def __init__(self, values):
        self.values, self.address = values, None

    def __call__(self):
        tensor = self.values.clone()
        self.address = tensor.data_ptr()
        return tensor


@pytest.fixture(autouse=True)
def record_known_stacks():
    """The first temporary of a process is not reused."""
    get_values().clone() + 1


def evaluate_expression(expression, **names):
    try:
        result = eval(expression, {"ctensor": ctensor, **names})
    except (RuntimeError, TypeError, OverflowError) as error:
        return type(error), str(error)
    return (
        result.dtype,
        result.stride(),
        result._version,
        result._base,
        result.resolve_conj().flatten().view(ctensor.uint8).numpy().tobytes(),
    )


def assert_temporary_gives_same_result(expression, values, other=None):
    actual = evaluate_expression(expression.replace("@", "values.clone()"), values=values, other=other)
    assert actual == evaluate_expression(expression.replace("@", "values"), values=values, other=other), (
        expression,
        other,
    )


@pytest.mark.parametrize(
    "expression",
    ["create_tensor() + other", "other - create_tensor()", "create_tensor() * 2", "2.5 / create_tensor()",
     "create_tensor() ** 2", "create_tensor().exp()", "ctensor.tanh(create_tensor())",
     "other.maximum(create_tensor())", "create_tensor().view(-1) % other[0, 0, 0]"],
)  # fmt: skip
def test_result_reuses_memory_of_temporary(expression):
    create_tensor = TemporaryFactory(get_values())
    function = eval(
        f"lambda: {expression}", {"create_tensor": create_tensor, "other": get_values(seed=1), "ctensor": ctensor}
    )
    for _ in range(20):  # the interpreter specializes the instructions meanwhile
        assert function().data_ptr() == create_tensor.address


def test_chain_of_operators_reuses_one_temporary():
    a, create_tensor = get_values(), TemporaryFactory(get_values())
    result = ((create_tensor() * 2 + a).sqrt() - 1) / a
    assert result.data_ptr() == create_tensor.address
    np.testing.assert_array_equal(result.numpy(), (np.sqrt(a.numpy() * 2 + a.numpy()) - 1) / a.numpy())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", "<"])
def test_python_operator_gives_same_result_for_temporary(symbol, dtype):
    other_tensors = [get_values(dtype, 1), get_values(ctensor.float64)[0], get_values(ctensor.int16)[0, 0, 0]]
    for other in [2, 0, -1, 0.5, True, 2**40, 10**400, 1j, None, *other_tensors]:
        assert_temporary_gives_same_result(f"@ {symbol} other", get_values(dtype), other)
        assert_temporary_gives_same_result(f"other {symbol} @", get_values(dtype), other)


@pytest.mark.parametrize("dtype", DTYPES)
def test_method_gives_same_result_for_temporary(dtype):
    arities = {spec.name: len(spec.operands.split()) for spec in POINTWISE}
    arities |= {"add": 2, "sub": 2, "div": 2, "pow": 2, "square": 1, "round": 1, "heaviside": 2}
    for name, arity in arities.items():
        if arity < 3 and hasattr(ctensor.Tensor, name):
            expression = f"@.{name}({'other' * (arity - 1)})"
            assert_temporary_gives_same_result(expression, get_values(dtype), get_values(dtype, 1)[0, 0, 0])


def test_temporary_gives_same_layout_and_errors():
    values = ctensor.rand(64, 65, 66)
    for order, other_order in itertools.product(itertools.permutations(range(3)), repeat=2):
        permuted = values.permute(order)
        other = permuted.permute(other_order).contiguous().permute(np.argsort(other_order).tolist())
        assert_temporary_gives_same_result("other - @", permuted, other)
        assert_temporary_gives_same_result("@ - other", permuted, other)
    for other in [values[0, 0], values.expand(2, -1, -1, -1), values[1:], values.to("meta")[1:]]:
        assert_temporary_gives_same_result("@ - other", values, other)
    assert (values.clone() + values.to_sparse()).equal(values * 2)


@pytest.mark.parametrize(
    "create_alias",
    [lambda x: x, lambda x: x[1:], ctensor.detach, lambda x: x.data, np.from_dlpack, ctensor.Tensor.numpy, memoryview],
)
def test_operand_with_alias_is_not_overwritten(create_alias):
    aliases = []

    def create_tensor():
        aliases.append(create_alias(tensor := get_values().clone()))
        return tensor

    create_tensor() + 1
    assert np.array_equal(np.asarray(aliases[0])[-1], get_values().numpy()[-1])


def test_external_memory_is_not_overwritten():
    array = get_values().numpy().copy()
    ctensor.from_numpy(array) + 1
    assert np.array_equal(array, get_values().numpy())


def test_operand_with_weak_reference_is_not_overwritten():
    factory, references = TemporaryFactory(get_values()), []

    def create_tensor():
        references.append(weakref.ref(tensor := factory()))
        return tensor

    assert (create_tensor() + 1).data_ptr() != factory.address


def test_only_reference_of_a_variable_or_c_object_is_not_overwritten():
    variable, arguments = get_values().clone(), (get_values().clone(), 1)
    bound_method, expected = get_values().clone().__add__, get_values() + 1

    class Forwarder:
        __add__ = staticmethod(functools.partial(operator.add, get_values().clone()))
        __sub__ = get_values().clone().__add__

    partial_call = functools.partial(ctensor.add, get_values().clone(), 1)
    for _ in range(20):
        results = [variable + 1, operator.add(*arguments), ctensor.add(*arguments), bound_method(1), partial_call()]
        results += [Forwarder() + 1, Forwarder() - 1, *itertools.starmap(operator.add, [arguments])]
        assert all(result.equal(expected) for result in results)


def test_temporary_keeps_gradients_and_subclasses():
    class Subclass(ctensor.Tensor):
        pass

    weight = get_values(seed=1).clone().requires_grad_()
    (get_values().clone() * weight + (weight * 1).square()).sum().backward()
    assert weight.grad.equal(get_values() + 2 * weight.detach())
    assert type(get_values().clone() + get_values().as_subclass(Subclass)) is Subclass


def test_temporaries_of_concurrent_threads_stay_separate():
    results = {}

    def compute_results(index):
        results[index] = [(get_values() * index + 1) * 2 for _ in range(10)]

    threads = [threading.Thread(target=compute_results, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index in range(4):
        assert all(np.array_equal(x.numpy(), (get_values().numpy() * index + 1) * 2) for x in results[index])


@pytest.mark.parametrize("name", ["add", "__floordiv__"])
def test_replaced_method_and_tracer_see_no_probe(name):
    source = f"""
import sys, ctensor
original, events = ctensor.Tensor.{name}, []
ctensor.Tensor.{name} = lambda *args: events.append(args) or original(*args)
sys.settrace(lambda frame, *_: events.append(frame))
ctensor.ones(1 << 20) + 1
sys.settrace(None)
ctensor.Tensor.{name} = original
arguments = ctensor.ones(1 << 20), 1
ctensor.add(*arguments)
print(events, arguments[0].max().item())
"""
    assert get_python_output(source) == "[] 1.0"


def test_out_of_band_pickle_buffer_is_not_overwritten():
    tensor, buffers = get_values().clone(), []
    data = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    pickle.loads(data, buffers=buffers) + 1
    assert tensor.equal(get_values())


def test_temporary_has_same_strides_in_dimensions_of_size_one():
    def create_tensor():
        return ctensor.empty_strided((512, 512, 1, 1), (512, 1, 1, 512)).fill_(1)

    variable = create_tensor()
    assert (create_tensor() * 2).stride() == (variable * 2).stride()


def test_temporary_view_of_leaf_is_not_written_in_place():
    def create_view():
        view = (leaf := get_values().clone()).view(-1)
        leaf.requires_grad_()
        return view

    assert (create_view() * 2).equal(get_values().view(-1) * 2)
