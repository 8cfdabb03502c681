"""`vmap`, compared with PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import ctensor
import ctensor.utils._pytree


def create_tensor(library, *shape, seed=0):
    return library.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32), requires_grad=True)


def write_through_view(library, x, y):
    result = x.clone()
    result.t()[1].mul_(y[0])
    result[0, 2] = 5
    result[1].cumsum_(0)
    return result


# Each takes the library, x of shape [3, 4] and y of shape [4].
FUNCTIONS = {
    "pointwise": lambda library, x, y: (2 - x * y).sigmoid() + library.where(x > 0, y, 1.0).clamp(max=y[0]),
    "promotion": lambda library, x, y: (x * y.double().sum(), x.sum() - y.double().sum(), x.argmax().int() < y.sum()),
    "views": lambda library, x, y: x.T.reshape(2, 6)[:, None, 1::2].expand(2, 4, 3).permute(0, 2, 1) * y,
    "split": lambda library, x, y: library.cat([*x.chunk(2, 1), *[row[:2, None].mT for row in x]]) + y[-1],
    "reductions": lambda library, x, y: (x.sum() + y.max(0).values, x.mean((0, -1), keepdim=True), x.argmax(dim=1)),
    "matmul": lambda library, x, y: (x @ y, y @ x.T, y @ y, library.matmul(x[None], x.T), y @ x.T[None]),
    "linear": lambda library, x, y: library.nn.functional.linear(y, x).softmax(-1),
    "subscript": lambda library, x, y: (
        x[y[:3].argsort(), y.argmax()],
        x[y[:3].argmin()],
        x[1, y.argsort().int()],
        x[:, y.argsort()],
    ),
    "masked_fill": lambda library, x, y: x.masked_fill(x > y, 2.0) + x.masked_fill(x < y, y[0].detach()),
    "per_example": lambda library, x, y: library.nn.functional.layer_norm(x, (4,), y).topk(2),
    "in_place": lambda library, x, y: write_through_view(library, x + y, y),
    "new_tensor": lambda library, x, y: {"sum": x.new_ones(4).add_(x[0]) * y.detach(), "size": y.new_zeros(len(x))},
}


def assert_equal_results(run):
    results = []
    for library in (ctensor, torch):
        outputs, inputs = run(library)
        outputs = library.utils._pytree.tree_leaves(outputs)
        sum(output.sin().sum() for output in outputs if output.requires_grad).backward()
        results.append(
            [tensor.detach().numpy() for tensor in (*outputs, *(x.grad for x in inputs if x.grad is not None))]
        )
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("mapping", ["both", "first", "second", "nested", "chunked"])
def test_vmap_matches_pytorch(name, mapping):
    def run(library):
        def call_function(x, y):
            return FUNCTIONS[name](library, x, y)

        x, y = create_tensor(library, 3, 5, 4), create_tensor(library, 5, 4, seed=1)
        calls = {
            "both": lambda: library.vmap(call_function, (1, 0), -1)(x, y),
            "first": lambda: library.vmap(call_function, (-2, None))(x, y[0]),
            "second": lambda: library.vmap(call_function, (None, 0))(x[:, 0], y),
            "nested": lambda: library.vmap(library.vmap(call_function, (None, 0)), (1, None))(x, y[:2]),
            "chunked": lambda: library.vmap(call_function, (1, 0), chunk_size=2)(x, y),
        }
        return calls[mapping](), (x, y)

    assert_equal_results(run)


def test_vmap_builds_attention_mask_from_indices():
    groups = ctensor.tensor([[0, 0, 1, 1, 1], [0, 1, 1, 2, 2]])

    def is_visible(batch, head, query, key):
        return query.new_ones((), dtype=ctensor.bool) & (key <= query) & (groups[batch, query] == groups[batch, key])

    for dims in [(None, None, None, 0), (None, None, 0, None), (None, 0, None, None), (0, None, None, None)]:
        is_visible = ctensor.vmap(is_visible, dims)
    expected = (groups[:, :, None] == groups[:, None]).tril()[:, None].expand(2, 3, 5, 5)
    assert ctensor.equal(is_visible(*map(ctensor.arange, (2, 3, 5, 5))), expected)


class Square(ctensor.autograd.Function):
    @staticmethod
    def forward(ctx, x, *unused):
        return x * x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "data-dependent"),
        (lambda x: x * x[0].item(), "data-dependent"),
        (lambda x: x[x > 1], "same shape"),
        (lambda x: ctensor.zeros(3).add_(x), "not batched"),
        (lambda x: ctensor.nn.BatchNorm1d(1)(x[:, None]), "not batched"),
        (lambda x: x.clone().unsqueeze_(0), "changed in place"),
        (lambda x: x + ctensor.rand(3), "random operation"),
        (lambda x: x + ctensor.rand(3, generator=ctensor.Generator()), "random operation"),
        (ctensor.vmap(ctensor.nn.Dropout()), "random operation"),
        (lambda x: ctensor.add(x, 1, out=x), "out="),
        (Square.apply, "autograd.Function"),
        (lambda x: Square.apply(x) + 1, "autograd.Function"),
        (lambda x: Square.apply(x.detach(), ctensor.ones(1, requires_grad=True)) + 1, "autograd.Function"),
    ],
)
def test_vmap_rejects_unsupported_function(function, message):
    with pytest.raises(RuntimeError, match=message):
        ctensor.vmap(function)(ctensor.arange(6.0, requires_grad=True).reshape(2, 3))
    assert ctensor.rand(2).shape == (2,)


def test_vmap_allows_random_draws_in_other_threads():
    with ThreadPoolExecutor(1) as pool:
        result = ctensor.vmap(lambda x: x + pool.submit(ctensor.randint, 5, 6, ()).result())(ctensor.zeros(2))
    assert result.tolist() == [5, 5]


@pytest.mark.parametrize("in_dims", [(0, 1), (0,), (None, None), (0, 2), (0, "a")])
def test_vmap_rejects_invalid_in_dims(in_dims):
    with pytest.raises(ValueError, match="in_dims"):
        ctensor.vmap(ctensor.add, in_dims)(ctensor.ones(2, 3), ctensor.ones(2, 3))
