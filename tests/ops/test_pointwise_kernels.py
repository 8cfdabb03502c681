"""Pointwise kernels at the sizes, values and layouts where they switch code paths."""

import itertools
import math

import numpy as np
import pytest
import torch

import ctensor
from tests.ops.helpers import BOUNDARY_LENGTHS
from tests.support.reference import (
    INTEGER_DTYPES,
    assert_matches_torch,
    make_random_array,
    make_tensor,
    to_numpy,
)


@pytest.mark.parametrize("bit_count", [3, 7, 31, 32, 62])
@pytest.mark.each_instruction_set
def test_integer_operators_are_exact_on_fast_and_slow_paths(bit_count):
    rng = np.random.default_rng(bit_count)
    a, b = rng.integers(-(1 << bit_count), 1 << bit_count, (2, 300), endpoint=True)
    a[:4], b[:4] = [0, -(1 << bit_count), 1 << bit_count, 0], [5, -1, 1 << bit_count, 0]
    x, y, pairs = ctensor.tensor(a), ctensor.tensor(b), list(zip(a.tolist(), b.tolist(), strict=True))
    assert x.gcd(y).tolist() == [math.gcd(*pair) for pair in pairs]
    assert bit_count > 31 or x.lcm(y).tolist() == [math.lcm(*pair) for pair in pairs]
    y = y.masked_fill(y == 0, 1)
    assert (x // y).tolist() == [p // (q or 1) for p, q in pairs]
    assert (x % y).tolist() == [p % (q or 1) for p, q in pairs]
    for dtype in INTEGER_DTYPES:
        base, exponent = a.astype(dtype), (abs(b) % min(1 << bit_count, 127)).astype(dtype)
        np.testing.assert_array_equal(ctensor.tensor(base).pow(ctensor.tensor(exponent)).numpy(), base**exponent)
        assert_matches_torch(lambda _, p, q: p.gcd(q), base // 2, b.astype(dtype) // 2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.each_instruction_set
def test_nextafter_matches_pytorch_for_all_reduced_precision_values(dtype):
    bits = np.arange(-(1 << 15), 1 << 15).astype(np.int16)
    for target in (-math.inf, -0.0, 1.0, math.inf, math.nan):
        assert_matches_torch(
            lambda library, bit_tensor, target=target: (x := bit_tensor.view(getattr(library, dtype))).nextafter(
                library.full_like(x, target)
            ),
            bits,
            tolerance=0,
        )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.each_instruction_set
def test_reduced_precision_rounds_once_at_boundary_lengths(dtype):
    for length in BOUNDARY_LENGTHS:
        a, b = (make_tensor(ctensor, make_random_array(np.random.default_rng(seed), length, dtype)) for seed in (3, 4))
        for name in ("add", "mul", "true_divide", "maximum", "fmin"):
            expected = getattr(a.float(), name)(b.float()).to(a.dtype)
            np.testing.assert_array_equal(to_numpy(getattr(a, name)(b)), to_numpy(expected))


@pytest.mark.each_instruction_set
def test_bfloat16_loops_round_every_value_once():
    rng = np.random.default_rng(5)
    bits = [rng.permutation(2**16).astype(np.uint16) for _ in range(3)]
    a, b, c = (ctensor.tensor(row).view(ctensor.bfloat16)[1:] for row in bits)  # pairs are not aligned
    for function in (
        lambda a, b, c: a + b,
        lambda a, b, c: a / b,
        lambda a, b, c: a.rsqrt(),
        lambda a, b, c: a.copysign(b),
        lambda a, b, c: a.clamp(b, c),
        lambda a, b, c: a.addcmul(b, c),
    ):
        expected = function(a.float(), b.float(), c.float()).bfloat16()
        np.testing.assert_array_equal(to_numpy(function(a, b, c)), to_numpy(expected))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.each_instruction_set
def test_column_and_scalar_operands_give_the_same_bits_as_full_tensors(dtype):
    rng = np.random.default_rng(6)
    functions = (
        lambda x, b, c: x - b,
        lambda x, b, c: x.clone().div_(b),
        lambda x, b, c: ctensor.mul(x, b, out=x.new_empty(*x.shape, 2)[..., 0]),
        lambda x, b, c: x.clamp(b, c),
        lambda x, b, c: x.lerp(x.flip(-1), b),
    )
    for height, width in [(1, 5), (3, 31), (3, 32), (40, 63), (40, 64), (70, 333), (5, 9000)]:
        x = ctensor.tensor(make_random_array(rng, (2, height, width), dtype))
        for shape in [(), (height, 1), (2, 1, 1), (2, height, 1)]:
            b, c = (ctensor.tensor(make_random_array(rng, shape, dtype)) for _ in range(2))
            if b.numel() > 1:
                b.view(-1)[1] = math.nan
            full_b, full_c = b.expand_as(x).contiguous(), c.expand_as(x).contiguous()
            for function, operand in itertools.product(functions, (x, x.mT.contiguous().mT)):
                np.testing.assert_array_equal(function(operand, b, c).numpy(), function(x, full_b, full_c).numpy())


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.each_instruction_set
def test_byte_shifts_match_numpy_for_all_operands(dtype):
    a, counts = (grid.astype(dtype) for grid in np.meshgrid(np.arange(256), np.arange(256)))
    np.testing.assert_array_equal((ctensor.tensor(a) << ctensor.tensor(counts)).numpy(), a << counts)
    np.testing.assert_array_equal((ctensor.tensor(a) >> ctensor.tensor(counts)).numpy(), a >> counts)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.each_instruction_set
def test_complex_abs_matches_hypot_at_extreme_magnitudes(dtype):
    limits = np.finfo(dtype)
    parts = np.array(
        [0, limits.smallest_subnormal, limits.tiny, 0.3, -7, limits.max / 2, -np.inf, np.nan], limits.dtype
    )
    pairs = np.stack(np.meshgrid(parts, parts), -1)
    actual = ctensor.view_as_complex(ctensor.tensor(pairs)).abs()
    np.testing.assert_allclose(actual.numpy(), np.hypot(pairs[..., 0], pairs[..., 1]), 2 * limits.eps)


@pytest.mark.parametrize("length", [65, 511, 513, 50_001, 300_007])
@pytest.mark.each_instruction_set
def test_scalar_operands_match_pytorch_for_long_rows(length):
    x = make_random_array(np.random.default_rng(length), length)
    assert_matches_torch(
        lambda _, tensor: (
            tensor + 3,
            tensor.clamp(-0.5, 1),
            tensor.exp2().pow(1.5),
            tensor.lerp(tensor.flip(0), 0.25),
            tensor > 0.1,
        ),
        x,
    )


@pytest.mark.each_instruction_set
def test_result_preserves_strides_of_dense_operands():
    x = make_random_array(np.random.default_rng(6), (3, 4, 5))
    for function in (
        lambda _, tensor: tensor.permute(2, 0, 1).exp(),
        lambda _, tensor: tensor.mT * tensor.mT.neg(),
        lambda _, tensor: tensor.mT > tensor.mT,
    ):
        assert assert_matches_torch(function, x).stride() == function(torch, torch.tensor(x)).stride()


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (2, 3), (2, 1, 2), (2, 2, 2)])
@pytest.mark.each_instruction_set
def test_arbitrary_strides_match_pytorch(shape):
    x = make_random_array(np.random.default_rng(7), 40)
    for strides in itertools.product((0, 1, 2, 3, 4), repeat=len(shape)):
        assert_matches_torch(
            lambda _, tensor, strides=strides: (
                -tensor.as_strided(shape, strides),
                (tensor > 0).as_strided(shape, strides).sum(),
            ),
            x,
        )


@pytest.mark.each_instruction_set
def test_cached_ufunc_dispatch_matches_numpy():
    for ufunc in (np.add, np.subtract, np.true_divide, np.square, np.rint, np.sqrt, np.less, np.logical_or, np.isnan):
        for dtype in ("int8", "int64", "float16", "float32"):
            operands = [np.arange(1, 7, dtype=dtype).reshape(2, 3).T] * ufunc.nin
            for _ in range(2):
                actual, expected = ufunc(*map(ctensor.tensor, operands)).numpy(), ufunc(*operands)
                assert actual.dtype == expected.dtype
                np.testing.assert_allclose(actual, expected, rtol=1e-3)
    with pytest.raises(ValueError, match="broadcast"):
        np.add(ctensor.ones(2), ctensor.ones(3))


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.each_instruction_set
def test_backward_reuses_only_unshared_gradient_buffers(seed):
    steps = [
        lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / (2 + b * b), lambda a, b: -a,
        lambda a, b: a.tanh(), lambda a, b: a.relu(), lambda a, b: a.add(b, alpha=3), lambda a, b: a.T * b,
        lambda a, b: a.log_softmax(1), lambda a, b: a.sin() * b.sum(0),
    ]  # fmt: skip

    def compute_gradients(library, x, grad_output):
        rng, nodes, hook_grads = np.random.default_rng(seed), [x.requires_grad_()], []
        for _ in range(8):
            nodes.append(steps[rng.integers(len(steps))](nodes[-1], nodes[rng.integers(len(nodes))]))
        nodes[rng.integers(1, 8)].register_hook(hook_grads.append)
        (retaining_node := nodes[rng.integers(1, 8)]).retain_grad()
        nodes[-1].backward(grad_output)
        return x.grad, retaining_node.grad, hook_grads, grad_output

    assert_matches_torch(
        compute_gradients, *make_random_array(np.random.default_rng(seed), (2, 4, 4), "float64"), tolerance=1e-9
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("scalar", [3, 0.25, -0.0, 0.1, 1e-9, 70_000.0, math.inf, math.nan])
@pytest.mark.each_instruction_set
def test_scalar_operand_is_not_rounded_to_reduced_precision(scalar, dtype):
    x = make_tensor(ctensor, make_random_array(np.random.default_rng(9), 1000, dtype))
    for function in (
        lambda tensor: tensor * scalar,
        lambda tensor: tensor.add(tensor, alpha=scalar),
        lambda tensor: tensor[::2].clamp(0.5, scalar),
    ):
        np.testing.assert_array_equal(to_numpy(function(x)), to_numpy(function(x.float()).to(x.dtype)))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
def test_non_temporal_stores_write_exactly_the_output(dtype):
    x = np.resize(np.arange(251).astype(dtype), (41 << 20) // np.dtype(dtype).itemsize + 5)
    tensor, out = ctensor.from_numpy(x), ctensor.from_numpy(np.zeros(len(x) + 2, dtype))
    np.testing.assert_array_equal(ctensor.neg(tensor, out=out[1:-1]).numpy(), -x)
    np.testing.assert_array_equal(ctensor.maximum(tensor, 7, out=out[1:-1]).numpy(), np.maximum(x, 7))
    assert out[0] == out[-1] == 0
