"""The blocked GEMM, on every layout and at the sizes where it changes method, block or tile."""

import numpy as np
import pytest

import ctensor

pytestmark = pytest.mark.each_instruction_set

DTYPES = ["float16", "bfloat16", "float32", "float64", "int32", "int64"]
SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 17, 31, 48, 50, 64, 70, 97, 130, 258, 530, 1100, 4200]


def draw_shape(rng, max_work=3_000_000):
    while True:
        m, n, k = map(int, rng.choice(SIZES, 3))
        if m * n * k <= max_work and max(m * n, m * k, n * k) < 300_000:
            return m, n, k


def make_operand(rng, shape, dtype):
    """Return small integers, whose sums are exact, as an array and as a tensor with a random layout."""
    layout = rng.choice(["rows", "columns", "padded rows", "padded columns", "strided"])
    values = rng.integers(-3, 4, shape, np.int8)
    tensor = ctensor.from_numpy(values).to(getattr(ctensor, dtype))
    tensor = tensor.mT.contiguous() if "columns" in layout else tensor
    if layout == "strided":
        tensor = tensor.repeat_interleave(2, -1)[..., ::2]
    elif "padded" in layout:
        tensor = ctensor.nn.functional.pad(tensor, (1, 150), value=100)[..., 1:-150]
    return values.astype(np.float64), tensor.mT if "columns" in layout else tensor


@pytest.fixture
def restore_thread_count():
    thread_count = ctensor.get_num_threads()
    yield
    ctensor.set_num_threads(thread_count)


@pytest.mark.parametrize("dtype", DTYPES)
def test_matmul_is_exact_for_small_integers(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    shapes = [draw_shape(rng) for _ in range(150)] + [(500, 260, 300)]
    for m, n, k in shapes:
        batch_shape = (2,) * (rng.random() < 0.2)
        (left_array, left), (right_array, right) = (
            make_operand(rng, (*batch_shape, m, k), dtype),
            make_operand(rng, (*batch_shape, k, n), dtype),
        )
        expected = ctensor.from_numpy(left_array @ right_array).to(left.dtype)
        assert (left @ right).equal(expected), (m, n, k, left.stride(), right.stride())


@pytest.mark.parametrize("dtype", DTYPES[:4])
def test_addmm_is_exact_for_small_integers(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for _ in range(120):
        m, n, k = draw_shape(rng)
        (left_array, left), (right_array, right) = make_operand(rng, (m, k), dtype), make_operand(rng, (k, n), dtype)
        addend_array, addend = make_operand(rng, [(m, n), (1, n), (m, 1), (1, 1)][rng.integers(4)], dtype)
        alpha, beta = rng.choice([1, 1, -0.5, 2]).item(), rng.choice([1, 1, 0, -2]).item()
        expected = ctensor.from_numpy(alpha * (left_array @ right_array) + beta * addend_array).to(left.dtype)
        actual = ctensor.addmm(addend, left, right, alpha=alpha, beta=beta)
        assert actual.equal(expected), (m, n, k, left.stride(), right.stride(), addend.shape, alpha, beta)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.usefixtures("restore_thread_count")
def test_addmm_gives_same_bits_for_any_thread_count(dtype):
    rng = np.random.default_rng(3)
    for m, n, k in [(1, 1103, 700), (7, 531, 300), (903, 2, 300), (20, 300, 530), (133, 77, 290), (301, 19, 41)]:
        left, right, bias = (
            ctensor.from_numpy(rng.standard_normal(shape)).to(getattr(ctensor, dtype)) for shape in ((m, k), (k, n), n)
        )
        for a in (left, left.T.contiguous().T):
            for b in (right, right.T.contiguous().T):
                results = []
                for thread_count in (1, 2, 5):
                    ctensor.set_num_threads(thread_count)
                    results.append(ctensor.addmm(bias, a, b, alpha=0.3))
                assert all(result.equal(results[0]) for result in results), (m, n, k, a.stride(), b.stride())
