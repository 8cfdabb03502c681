"""`linear` and the addmm family, whose addend and scale factors are applied inside the GEMM."""

import numpy as np
import pytest

import ctensor
from tests.support.reference import FLOAT_DTYPES, assert_matches_torch, make_random_array

F = ctensor.nn.functional
TOLERANCES = {"float16": 2e-2, "bfloat16": 0.1, "float32": 1e-4}


def compute_gradients(library, function, *operands):
    leaves = [operand.detach().requires_grad_() for operand in operands]
    result = function(*leaves)
    weights = library.arange(result.numel()).view(result.shape) % 3 - 1
    return result.detach(), *library.autograd.grad(result, leaves, weights.to(result.dtype))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize(
    ("input_shape", "bias_shape"),
    [
        ((6,), (5,)),
        ((6,), (1, 5)),
        ((4, 6), ()),
        ((4, 6), (4, 1)),
        ((0, 6), (5,)),
        ((4, 0), (5,)),
        ((3, 1, 6), (5,)),
        ((3, 1, 6), (3, 1, 5)),
        ((2, 3, 4, 6), (5,)),
        ((2, 3, 4, 6), (3, 4, 5)),
        ((2, 3, 4, 6), (4, 5)),
    ],
)
def test_linear_matches_pytorch_with_broadcast_bias(input_shape, bias_shape, dtype):
    rng = np.random.default_rng(0)
    arrays = [make_random_array(rng, shape, dtype) for shape in (input_shape, (5, input_shape[-1]), bias_shape)]
    assert_matches_torch(
        lambda library, *operands: compute_gradients(library, library.nn.functional.linear, *operands),
        *arrays,
        tolerance=TOLERANCES.get(dtype),
    )


@pytest.mark.parametrize(
    "select",
    [lambda x: x[:, -1:], lambda x: x[:, 1:], lambda x: x.transpose(0, 1), lambda x: x.mT, lambda x: x[..., :1].mT],
)
def test_linear_matches_pytorch_on_strided_batches(select):
    rng = np.random.default_rng(1)
    arrays = [make_random_array(rng, shape, "float64") for shape in ((3, 6, 6), (9, 6), (9,))]
    assert_matches_torch(lambda library, x, w, b: library.nn.functional.linear(select(x), w, b), *arrays)


@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (0, 2), (-0.5, 1), (2, 0), (3, 0.25)])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("addmm", [(5,), (4, 3), (3, 5)]),
        ("addmm", [(4, 5), (4, 0), (0, 5)]),
        ("addmm", [(1,), (4, 3), (3, 0)]),
        ("addmv", [(4,), (4, 3), (3,)]),
        ("baddbmm", [(2, 1, 5), (2, 4, 3), (2, 3, 5)]),
        ("addbmm", [(4, 1), (2, 4, 3), (2, 3, 5)]),
    ],
)
def test_addmm_family_gradients_match_pytorch(name, shapes, beta, alpha):
    rng = np.random.default_rng(2)

    def compute_both_layouts(library, input, left, right):
        def call_operator(*operands):
            return getattr(library, name)(*operands, beta=beta, alpha=alpha)

        column_major_right = right.mT.contiguous().mT if right.ndim > 1 else right
        results = compute_gradients(library, call_operator, input, left, right)
        return results + compute_gradients(library, call_operator, input, left, column_major_right)

    assert_matches_torch(compute_both_layouts, *[make_random_array(rng, shape, "float64") for shape in shapes])


@pytest.mark.parametrize("shape", [(3,), (1, 2, 4), (3, 4)])
@pytest.mark.parametrize("beta", [0, 1])
def test_addmm_rejects_input_that_does_not_broadcast(shape, beta):
    with pytest.raises(RuntimeError, match=r"must broadcast to the product's shape \[2, 4\]"):
        ctensor.addmm(ctensor.ones(shape), ctensor.ones(2, 3), ctensor.ones(3, 4), beta=beta)


@pytest.mark.parametrize("multiply", [F.linear, lambda x, w: x @ w.T, lambda x, w: ctensor.addmm(x[0, :4], x, w.T)])
def test_weight_gradient_is_computed_in_weight_layout(multiply):
    weight = ctensor.ones(4, 6, requires_grad=True)
    (grad,) = ctensor.autograd.grad(multiply(ctensor.ones(3, 6), weight).sum(), weight)
    assert grad.is_contiguous()
    assert grad.equal(ctensor.full((4, 6), 3.0))


def test_allow_tf32_and_matmul_precision_are_one_setting(monkeypatch):
    settings = ctensor.backends.cuda.matmul
    monkeypatch.setattr(settings, "allow_tf32", True)
    assert (ctensor.get_float32_matmul_precision(), settings.fp32_precision) == ("high", "tf32")
    for precision in ("highest", "medium", "high"):
        ctensor.set_float32_matmul_precision(precision)
        assert settings.allow_tf32 is (precision != "highest")
    settings.fp32_precision = "ieee"
    assert (ctensor.get_float32_matmul_precision(), settings.allow_tf32) == ("highest", False)
    with pytest.raises(RuntimeError, match="allow_tf32 must be a bool"):
        settings.allow_tf32 = "yes"
