"""Floating-point products: the dot product kernel, cuBLAS and cuBLASLt."""

import threading

import pytest

import ctensor
from tests.cuda import mock_driver
from tests.cuda.support import get_script_output, requires_gpu, requires_mock_driver

F = ctensor.nn.functional


def make_integers(*shape, dtype=ctensor.float32):
    """Return small integers, whose sums are exact."""
    return ctensor.randint(-3, 4, shape, generator=ctensor.Generator().manual_seed(sum(shape))).to(dtype)


def assert_product_matches_cpu(function, *operands):
    assert function(*[operand.cuda() for operand in operands]).cpu().equal(function(*operands))


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16, ctensor.float32, ctensor.float64])
@pytest.mark.parametrize("scale", [1, 24], ids=["small", "large"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (F.linear, [(6,), (5, 6), (5,)]),
        (F.linear, [(2, 3, 6), (5, 6), (5,)]),
        (F.linear, [(2, 3, 6), (5, 6), (2, 1, 5)]),
        (lambda x, w, b: F.linear(x[..., :1].mT, w, b), [(3, 6, 2), (5, 6), (5,)]),
        (lambda x, w, b: F.linear(x[:, -1:], w, b), [(3, 2, 6), (5, 6), (5,)]),
        (lambda c, a, b: c.T.addmm(a.T, b, beta=-2, alpha=0.5), [(5, 4), (3, 4), (3, 5)]),
        (lambda c, a, b: (c / 0).addmm(a, b, beta=0, alpha=2), [(4, 5), (4, 3), (3, 5)]),
        (lambda c, a, b: c.addmv(a, b[::2], beta=3), [(4,), (4, 3), (6,)]),
        (lambda c, a, b: c.baddbmm(a, b, alpha=-1), [(4, 1), (2, 4, 3), (2, 3, 5)]),
    ],
)
def test_fused_addend_matches_cpu(function, shapes, scale, dtype):
    shapes = [[size * scale if size > 2 else size for size in shape] for shape in shapes]
    assert_product_matches_cpu(function, *[make_integers(*shape, dtype=dtype) for shape in shapes])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("scale", [1, 24], ids=["small", "large"])
@pytest.mark.parametrize("step", [1, 2], ids=["dense", "strided"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_matrix_times_batch_of_columns_matches_numpy(is_transposed, step, scale, device):
    m, k, batch_size = 4 * scale, 3 * scale, 5 * scale
    matrix, columns = make_integers(m, k), make_integers(2, batch_size * step, k, 1)
    expected = matrix.numpy() @ columns.numpy()[:, ::step]
    matrix = matrix.T.contiguous().to(device).T if is_transposed else matrix.to(device)
    columns = columns.to(device)[:, ::step]
    assert (matrix @ columns).tolist() == expected.tolist()
    for shape in [(batch_size, m, 1), (m, 1), (batch_size, 1, 1)]:
        addend = make_integers(*shape)
        result = addend.to(device).baddbmm(matrix.expand(batch_size, m, k), columns[0], beta=2)
        assert result.tolist() == (expected[0] + 2 * addend.numpy()).tolist()


@pytest.mark.parametrize("dtype", [ctensor.bfloat16, ctensor.float32])
def test_addend_matches_cpu_at_every_alignment(dtype):
    base = make_integers(3 * 80 * 80, dtype=dtype)

    def add_product(base, offsets, addend_strides):
        left, right = (base.as_strided((2, 72, 72), (80 * 80 + offset, 80, 1), offset) for offset in offsets[:2])
        return base.as_strided((2, 72, 72), addend_strides, offsets[2]).baddbmm(left, right.mT)

    for offsets in [(0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 1), (0, 0, 4), (8, 4, 8), (0, 0, 8)]:
        for strides in [(0, 0, 1), (72, 0, 1), (73, 0, 1), (0, 75, 1), (6000, 80, 1), (0, 1, 0), (0, 0, 2), (0, 8, 1)]:
            assert_product_matches_cpu(lambda base: add_product(base, offsets, strides), base)  # noqa: B023


@pytest.mark.parametrize(("offset", "padding"), [(1, 0), (0, 1), (0, 2), (0, 4), (3, 3)])
def test_half_product_matches_cpu_with_odd_batch_strides(offset, padding):
    def multiply_views(base):
        x = base.as_strided((11, 64, 64), (64 * 64 + padding, 64, 1), offset)
        return ctensor.stack([x @ x, x.mT @ x, x[1] @ x])

    assert_product_matches_cpu(multiply_views, make_integers(12 * 64 * 64, dtype=ctensor.float16))


@pytest.mark.parametrize("dtype", [ctensor.bfloat16, ctensor.float32])
@pytest.mark.parametrize(("row_count", "length"), [(1, 1), (3, 8), (70, 136), (5, 1031), (2, 70000), (1, 70001)])
def test_matrix_vector_product_matches_cpu(row_count, length, dtype):
    def compute_products(matrices, bias):
        matrix, vector = matrices[0], matrices[1, 0]
        products = F.linear(vector, matrix, bias), matrix @ vector, matrix[:, 1:] @ vector[1:]
        return ctensor.cat([*products, (matrices[:, :1] @ matrices.mT).flatten(), (vector[::2] @ vector[::2])[None]])

    operands = make_integers(2, row_count, length, dtype=dtype), make_integers(row_count, dtype=dtype)
    assert_product_matches_cpu(compute_products, *operands)


def test_dot_product_propagates_infinity_without_nan():
    vector = ctensor.ones(100, device="cuda")
    vector[-1] = float("inf")
    assert (vector @ vector).item() == float("inf")


def test_product_matches_cpu_beyond_batch_limit():
    assert_product_matches_cpu(ctensor.bmm, *[make_integers(66000, 2, 2).to(ctensor.complex64)] * 2)


def test_bias_products_match_cpu_on_concurrent_streams():
    x, weight, results = make_integers(80, 72), make_integers(64, 72), {}
    operands = x.cuda(), weight.cuda()

    def run_products(index):
        with ctensor.cuda.Stream():
            bias = ctensor.full((64,), float(index), device="cuda")
            products = [F.linear(*operands, bias) + F.linear(*operands) for _ in range(10)]
            results[index] = ctensor.stack(products).cpu()

    threads = [threading.Thread(target=run_products, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all((results[index] == 2 * x @ weight.T + index).all() for index in range(4))


@requires_mock_driver
@pytest.mark.parametrize(
    "shapes", [[(4,), (3, 4), (3,)], [(1, 4096), (96, 4096), (96,)], [(2, 50, 64), (80, 64), (80,)]]
)
def test_linear_with_bias_is_one_launch(shapes):
    operands = [ctensor.ones(shape, device="cuda") for shape in shapes]
    launch_count = mock_driver.get_launch_count()
    F.linear(*operands)
    assert mock_driver.get_launch_count() == launch_count + 1


@requires_mock_driver
def test_plan_cache_is_bounded():
    weight, bias = ctensor.ones(512, 512, device="cuda"), ctensor.ones(512, device="cuda")
    x = ctensor.ones(2000, 512, device="cuda")
    F.linear(x[:2], weight, bias)
    from tests.cuda.mock_driver.libraries.cublaslt import objects

    mock_driver.set_idle(True)
    try:
        for row_count in range(2, 1100):
            F.linear(x[:row_count], weight, bias)
    finally:
        mock_driver.set_idle(False)
        ctensor.cuda.empty_cache()  # blocks from the idle mode must not be reused
    assert (len(objects["descriptor"]), len(objects["layout"]), len(objects["preference"])) == (1024, 4096, 0)


@requires_mock_driver
def test_handle_creation_trims_a_pool_that_holds_all_memory():
    script = """
        import sys
        x = ctensor.ones(128, 128, device="cuda")
        (x[:16, :16] @ x[:16, :16], x @ x[0])
        print("nvmath" in sys.modules)
        ctensor.empty(ctensor.cuda.mem_get_info()[0] // 2, dtype=ctensor.uint8, device="cuda")
        mock_driver.set_capacity(0, ctensor.cuda.memory_reserved())
        print((x @ x)[0, 0].item())
    """
    assert get_script_output(script).split() == ["False", "128.0"]


def test_allow_tf32_rounds_only_float32_products(monkeypatch):
    values = ctensor.full((256, 256), 1 + 2**-14, device="cuda")
    identity = ctensor.eye(256, device="cuda")
    assert (values @ identity).equal(values)
    monkeypatch.setattr(ctensor.backends.cuda.matmul, "allow_tf32", True)
    assert (values @ identity).equal(ctensor.ones_like(values))
    assert (values[:8].double() @ identity.double()).equal(values[:8].double())


def test_cdist_ignores_allow_tf32(monkeypatch):
    points = (make_integers(64, 32) / 7).cuda()
    expected = ctensor.cdist(points, points)
    monkeypatch.setattr(ctensor.backends.cuda.matmul, "allow_tf32", True)
    assert ctensor.cdist(points, points).equal(expected)


@requires_gpu
@pytest.mark.exclusive_gpu
def test_products_accept_sizes_beyond_int32():
    count = 2**31 + 64
    x = ctensor.zeros(2 * count, dtype=ctensor.bfloat16, device="cuda")
    x[-2:] = 2
    assert (x.view(count, 2) @ x.new_ones(2, 2))[-1, -1].item() == 4
    assert (x.view(2, count)[:, -1024:] @ x.new_ones(1024, 1024))[-1, -1].item() == 4
    assert (x[count:] @ x[count:]).item() == 8
