"""Copies, conversions, concatenation, fills and resizing."""

import random

import numpy as np
import pytest

import ctensor
from tests.support.reference import (
    TORCH_DTYPES,
    assert_both_raise,
    assert_matches_torch,
    make_random_array,
    make_tensor,
    to_numpy,
)

IMAGES = make_random_array(np.random.default_rng(0), (2, 3, 4, 6))
LAYOUTS = [
    lambda x: x,
    lambda x: x.permute(3, 1, 0, 2),
    lambda x: x.permute(0, 3, 1, 2),
    lambda x: x.mT[:, ::2],
    lambda x: x[:, :1].expand(2, 5, 4, 6),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["preserve_format", "contiguous_format", "channels_last"])
def test_copy_strides_match_pytorch(layout, name):
    def compute_results(library, x):
        x, memory_format = layout(x), getattr(library, name)
        copies = [x.clone(memory_format=memory_format), x.double(memory_format=memory_format), x.clone()]
        copies += [x.contiguous(), x.contiguous(memory_format=library.channels_last), x.to(x.dtype, copy=True)]
        return [(y, y.stride(), y is x, y.is_contiguous(memory_format=library.channels_last)) for y in copies]

    assert_matches_torch(compute_results, IMAGES)


@pytest.mark.parametrize("source_dtype", TORCH_DTYPES)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_dtype_conversion_matches_pytorch(source_dtype):
    array = abs(make_random_array(np.random.default_rng(0), (5, 37), source_dtype)).astype(
        make_random_array(np.random.default_rng(0), 1, source_dtype).dtype
    )
    for target_dtype in TORCH_DTYPES:
        assert_matches_torch(
            lambda library, x, target_dtype=target_dtype: [
                y.to(getattr(library, target_dtype)) for y in (x, x.t()[::2])
            ],
            array,
            tolerance=0,
        )


def test_to_overloads_match_pytorch():
    def compute_results(library, x):
        no_op_results = [x.to("cpu"), x.to(x), x.to(x.dtype), x.cpu(), x.float(), x.to(), x.to(x.dtype, False, True)]
        converted_tensors = [
            x.to("cpu", library.int32),
            x.to(x.double()),
            x.type_as(x.long()),
            x.to(device="cpu", dtype=library.half),
        ]
        return (
            [y is x for y in no_op_results],
            converted_tensors,
            x.contiguous(memory_format=library.preserve_format) is x,
        )

    assert_matches_torch(compute_results, IMAGES)


def check_concatenation(seed):
    python_rng, rng = random.Random(seed), np.random.default_rng(seed)
    shape = [python_rng.choice([0, 1, 2, 2, 3, 3]) for _ in range(python_rng.randint(1, 4))]
    dim, name = python_rng.randrange(-len(shape), len(shape)), python_rng.choice(["cat", "stack"])
    arrays = []
    for _ in range(python_rng.randint(1, 4)):
        shape[dim] = python_rng.randint(0, 3) if name == "cat" else shape[dim]
        is_legacy_empty = name == "cat" and python_rng.random() < 0.1
        arrays.append(
            make_random_array(
                rng, (0,) if is_legacy_empty else shape[::-1], python_rng.choice(["float32", "float64", "int16"])
            )
        )

    def compute_gradients(library, *tensors):
        leaves = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
        result = getattr(library, name)([tensor.permute(*reversed(range(tensor.ndim))) for tensor in tensors], dim)
        return result, leaves and library.autograd.grad((result * result).sum(), leaves)

    assert_matches_torch(compute_gradients, *arrays)


def test_cat_and_stack_match_pytorch_on_random_inputs():
    for seed in range(400):
        check_concatenation(seed)


def test_cat_preserves_channels_last_and_stack_accepts_out():
    def compute_results(library, x):
        channels_last_tensor = x.contiguous(memory_format=library.channels_last)
        return (
            library.cat([channels_last_tensor, channels_last_tensor], 1).stride(),
            library.cat([channels_last_tensor, x]).stride(),
            library.stack([x, x], out=library.empty(0).double()),
        )

    assert_matches_torch(compute_results, IMAGES)


@pytest.mark.parametrize(
    ("select_target", "select_source"),
    [
        (lambda a: a[1:], lambda a: a[:-1]),
        (lambda a: a[:-1], lambda a: a[1:]),
        (lambda a: a, lambda a: a.T),
        (lambda a: a, lambda a: a[::-1, ::-1]),
        (lambda a: a, lambda a: a[:, 0]),
        (lambda a: a[:, ::2], lambda a: a[:, :100]),
    ],
)
def test_copy_reads_overlapping_source_before_writing(select_target, select_source):
    array = np.arange(200.0 * 200).reshape(200, 200)
    x = make_tensor(ctensor, array)
    select_target(x).copy_(select_source(x))
    select_target(array)[...] = select_source(array).copy()
    np.testing.assert_array_equal(to_numpy(x), array)


def test_cat_accepts_out_that_overlaps_inputs():
    x = ctensor.arange(4)
    assert ctensor.cat([x[2:], x[:2]], out=x).tolist() == [2, 3, 0, 1]


def test_fill_values_and_gradients_match_pytorch():
    def compute_gradients(library, x):
        value = library.tensor(2.0, requires_grad=True)
        y = x.requires_grad_() * 1
        y[0].zero_()
        y[1, 0].fill_(value)
        y[1, 1].copy_(value * x[0, 0, 0])
        return (
            y,
            library.autograd.grad((y * y).sum(), [x, value]),
            library.fill(x, 3),
            library.ones(1).expand(3).fill_(4),
        )

    assert_matches_torch(compute_gradients, IMAGES)


def test_resize_preserves_elements_and_views():
    def compute_results(library):
        x = library.arange(6.0)
        view = x[2:4]
        x.resize_(2, 2)
        shrunk_copy = x.clone()
        x.resize_(1000).view(-1)[2] = -1
        channels_last_tensor = library.empty(0).resize_(2, 3, 4, 5, memory_format=library.channels_last)
        return shrunk_copy, x[:6], view.clone(), view.resize_as_(shrunk_copy), channels_last_tensor.stride()

    assert_matches_torch(compute_results)


def test_set_shares_storage():
    def compute_results(library):
        x = library.arange(12.0)
        aliases = [library.empty(0).set_(*args) for args in [(), (x[3::2],), (x.untyped_storage(),)]]
        aliases += [
            library.empty(0).set_(x.untyped_storage(), 1, *geometry) for geometry in [((2, 3),), ((2, 2), (1, 4))]
        ]
        x.neg_()
        return [(y, y.stride(), y.storage_offset(), y.is_set_to(x)) for y in aliases]

    assert_matches_torch(compute_results)


def test_exported_array_stays_valid_after_resize_and_set():
    x = ctensor.arange(4.0)
    array = x.numpy()
    x.resize_(1_000_000).fill_(7)
    x.set_()
    assert array.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "mutate",
    [
        lambda x: x.resize_(100),
        lambda x: x.resize_(-1),
        lambda x: x.resize_(2**62, 4),
        lambda x: x.resize_(2, 2, memory_format=ctensor.channels_last),
        lambda x: x.set_(x.untyped_storage(), 3, (2,)),
        lambda x: x.set_(x.untyped_storage(), -1, (2,)),
        lambda x: x.set_(x.untyped_storage(), 0, (2,), (-1,)),
        lambda x: x.set_(x.untyped_storage(), 2**63 - 1, (2,), (2**63 - 1,)),
        lambda x: x.set_(ctensor.ones(2, dtype=x.dtype, requires_grad=True)),
        lambda x: x.as_strided_((5,), (1,)),
        lambda x: x.copy_(ctensor.ones(3)),
    ],
)
def test_failed_mutation_leaves_tensor_unchanged(mutate):
    x = ctensor.from_numpy(np.arange(4.0))
    with pytest.raises(RuntimeError):
        mutate(x)
    assert (x.tolist(), x.stride(), x.storage_offset()) == ([0, 1, 2, 3], (1,), 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda library, x: library.cat([]),
        lambda library, x: library.stack([]),
        lambda library, x: library.cat(x),
        lambda library, x: library.cat([x, 1]),
        lambda library, x: library.cat([x, x.t()]),
        lambda library, x: library.cat([x, x[0]]),
        lambda library, x: library.cat([x[0, 0]]),
        lambda library, x: library.cat([x], 2),
        lambda library, x: library.stack([x, x[:1]]),
        lambda library, x: x.clone(memory_format=library.channels_last),
        lambda library, x: x.clone(memory_format="C"),
        lambda library, x: x.t().contiguous(memory_format=library.preserve_format),
        lambda library, x: x.to(library.int32, library.int64),
        lambda library, x: x.to(x, dtype=library.int64),
        lambda library, x: x.to(library.int32, True, True, True),
        lambda library, x: x.fill_(x),
        lambda library, x: x.copy_(x[None]),
        lambda library, x: x.byte().fill_(256),
        lambda library, x: x[:1].expand(2, 3).copy_(x),
        lambda library, x: x.requires_grad_().resize_(7),
        lambda library, x: library.no_grad(x.requires_grad_().resize_)(7),
        lambda library, x: x.requires_grad_().set_(),
        lambda library, x: x.set_(x.long()),
        lambda library, x: x.set_([1.0]),
        lambda library, x: x.set_(x.untyped_storage(), stride=(2,)),
    ],
)
def test_invalid_arguments_raise_as_in_pytorch(function):
    assert_both_raise(lambda library: function(library, library.ones(2, 3)))


def test_to_and_stack_return_contiguous_format():
    assert ctensor.ones(2, 3).t().to(memory_format=ctensor.contiguous_format).is_contiguous()
    channels_last_tensor = make_tensor(ctensor, IMAGES).contiguous(memory_format=ctensor.channels_last)
    assert ctensor.stack([channels_last_tensor, channels_last_tensor]).is_contiguous()


def test_clone_preserves_order_of_dims_with_equal_strides():
    assert ctensor.arange(12).unfold(0, 11, 1).clone().is_contiguous()
