"""Gather, scatter, accumulation, histograms and compaction, on both sides of each kernel's thresholds."""

import math

import numpy as np
import pytest

import ctensor
import ctensor.nn.functional as F
from tests.cuda import mock_driver
from tests.cuda.support import requires_mock_driver
from tests.cuda.test_kernels import assert_matches_cpu
from tests.support.reference import make_tensor


def make_integers(low, high, *shape, dtype="int64"):
    integers = make_tensor(ctensor, np.random.default_rng([high, *shape]).integers(low, high, shape))
    return integers.to(getattr(ctensor, dtype))


def assign_to_copy(target, key, values):
    target = target.clone()
    target[key] = values
    return target


@pytest.fixture
def deterministic_algorithms():
    ctensor.use_deterministic_algorithms(True)
    yield
    ctensor.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("start", "stop", "row_length"), [(0, 32, 32), (16, 48, 64), (8, 40, 64), (0, 32, 36), (0, 18, 64), (1, 33, 64)]
)
def test_rows_are_copied_at_every_alignment(start, stop, row_length):
    def copy_rows(base, index):
        x = base[:, start:stop]
        rows = x[index]
        x[index[:1].int()] = rows[1:2]
        return rows, x.index_select(0, index % 40), F.embedding(index % 40, x), x[x[:, 0] > 0], base

    assert_matches_cpu(copy_rows, make_integers(-99, 99, 40, row_length, dtype="int8"), make_integers(-40, 40, 90))


@pytest.mark.parametrize("index_count", [2, 3, 4])
def test_several_indices_broadcast_together(index_count):
    def read_and_write(x, *indices):
        key = tuple(index.int() if k == 1 else index for k, index in enumerate(indices[:index_count]))
        separated_key = (key[0], slice(None), *key[1:])
        return x[key], x[separated_key], x.index_put(key, x[key], accumulate=True), assign_to_copy(x, separated_key, -1)

    indices = [make_integers(-3, 3, *shape) for shape in [(5,), (2, 1), (2, 1, 5), (1,)]]
    assert_matches_cpu(read_and_write, make_integers(0, 99, 3, 4, 3, 5, 4, dtype="float32"), *indices)


def test_bad_second_index_names_its_dimension():
    x, index = ctensor.zeros(9, 3, device="cuda"), ctensor.tensor([0, 5], device="cuda")
    with pytest.raises(IndexError, match="index 5 is out of bounds for dimension 1 with size 3"):
        x[index, index].tolist()
    with pytest.raises(IndexError, match="must broadcast together"):
        x[index, index.repeat(2)]


@pytest.mark.parametrize("row_count", [3, 5000])
def test_bfloat16_accumulation_rounds_once(row_count):
    def add_rows(x, index):
        return x.new_ones(row_count, 8).index_add_(0, index, x), x.new_ones(row_count, 7).index_add_(0, index, x[:, 1:])

    assert_matches_cpu(add_rows, make_integers(0, 9, 700, 8, dtype="bfloat16"), make_integers(0, 3, 700))


def test_index_that_is_also_the_target_is_read_first():
    x = ctensor.arange(3000, device="cuda").flip(0)
    x[x] = ctensor.arange(3000, device="cuda") // 2
    assert x.tolist() == [(2999 - i) // 2 for i in range(3000)]


@pytest.mark.parametrize("dtype", ["float32", "int64", "int8", "bfloat16", "complex64"])
@pytest.mark.parametrize("target_length", [3, 5000])
def test_accumulation_counts_every_colliding_update(dtype, target_length):
    update_count = 40000 if dtype == "float32" else 9000  # on the mock driver, more than one batch for each thread
    index = make_integers(0, target_length, update_count)
    index[:3000], index[3000:5000] = index[:3000].sort().values, 1
    source = make_integers(-3, 4, update_count, dtype=dtype)
    assert_matches_cpu(lambda x, index: x.new_ones(target_length).index_add_(0, index, x), source, index)


@pytest.mark.parametrize("row_length", [4, 6, 32])
def test_index_add_of_rows_counts_every_update(row_length):
    index, source = make_integers(0, 300, 1100), make_integers(-9, 9, 1100, row_length, dtype="float32")
    assert_matches_cpu(lambda x, index: x.new_ones(300, row_length).index_add_(0, index, x), source, index)


@pytest.mark.parametrize("reduce", ["prod", "amax"])
def test_scatter_reduce_matches_cpu_with_collisions(reduce):
    index, source = make_integers(0, 3000, 9000), make_integers(-2, 3, 9000, dtype="float32")
    source[::1000] = math.nan
    assert_matches_cpu(lambda x, index: x.new_ones(3000).scatter_reduce(0, index, x, reduce), source, index)


def test_complex_scatter_multiplies():
    x = ctensor.full((2,), 2j, device="cuda")
    x.scatter_(0, ctensor.zeros(3, dtype=ctensor.int64, device="cuda"), 1j, reduce="multiply")
    assert x.tolist() == [2, 2j]


@pytest.mark.usefixtures("deterministic_algorithms")
def test_deterministic_assignment_keeps_the_last_value():
    x, index = make_integers(0, 1000, 200, 3, dtype="float32"), make_integers(0, 3, 200, 3)
    assert_matches_cpu(
        lambda x, index: (
            assign_to_copy(x[:3], index[:, 0], x),
            assign_to_copy(x[:3].T, (slice(None), index[:, 0]), x.T),
            assign_to_copy(x[:3], (index, index.flip(0)), x),
            x[:3].scatter(0, index, x),
            x.scatter(1, index, x.flip(0)),
        ),
        x,
        index,
    )


@pytest.mark.usefixtures("deterministic_algorithms")
def test_deterministic_accumulation_does_not_depend_on_the_target_address():
    """The order of atomic updates would depend on the slots that the addresses hash to."""
    x, index = make_integers(-999, 999, 700, 3, dtype="float32") / 7, make_integers(0, 5, 700)
    x, index, buffer = x.cuda(), index.cuda(), ctensor.zeros(11, 3, device="cuda")
    assert ctensor.equal(buffer[:5].index_add_(0, index, x), buffer[6:].index_add_(0, index, x))
    expected = ctensor.zeros(5, 3).index_add_(0, index.cpu(), x.cpu())
    ctensor.testing.assert_close(buffer[:5].cpu(), expected, rtol=1e-4, atol=1e-2)
    # Up to a tile's length, the updates are added in order, as on the CPU.
    assert_matches_cpu(lambda x, index: x[:5].index_add(0, index, x), x[:32].cpu(), index[:32].cpu())


@pytest.mark.usefixtures("deterministic_algorithms")
def test_deterministic_accumulation_handles_overlapping_slices_and_bad_indices():
    def add_to_windows(x, index):
        x.unfold(0, 3, 1).index_put_((index,), x.new_ones(40, 3), accumulate=True)
        return x

    assert_matches_cpu(add_to_windows, ctensor.zeros(7), make_integers(0, 5, 40))
    x, index = ctensor.zeros(2, device="cuda"), ctensor.tensor([1, 2, 1], device="cuda")
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        x.index_add_(0, index, x.new_ones(3)).tolist()


@pytest.mark.parametrize("bin_count", [1, 256, 20000])
def test_bincount_matches_cpu(bin_count):
    x = make_integers(0, bin_count, 9000)
    x[::3] = 0
    assert_matches_cpu(lambda x: (x.bincount(), x.bincount(x.double() % 5)), x)


@pytest.mark.parametrize(("dtype", "bins"), [("float32", 10), ("float32", 20000), ("float64", 7)])
def test_histc_matches_cpu_at_bin_edges(dtype, bins):
    x = make_integers(-50, 50, 5000, dtype=dtype) / 10
    assert_matches_cpu(lambda x: (x.histc(bins), x.where(x != 1, math.nan).histc(bins, -3.3, 3.7)), x)


@pytest.mark.parametrize(("shape", "offset"), [((), 0), ((0, 3), 0), ((15,), 0), ((3, 7, 401), 0), ((4100,), 3)])
@pytest.mark.parametrize("threshold", [0, 50, 99])
def test_compaction_matches_cpu(shape, offset, threshold):
    def compact_elements(x, mask):
        return (
            *(x[mask], x.masked_select(mask), mask.nonzero(), *mask.nonzero(as_tuple=True)),
            *(mask.nonzero_static(size=50), x.masked_scatter(mask, -x), assign_to_copy(x, mask, -x[mask])),
        )

    x = make_integers(0, 99, math.prod(shape) + offset, dtype="float32")
    mask = x.where(x >= threshold, 0).mul(2).byte().view(ctensor.bool)  # whose true bytes are not only 1
    assert_matches_cpu(compact_elements, x[offset:].view(shape), mask[offset:].view(shape))


def test_compaction_continues_across_the_tiles_of_a_part():
    length = 2048 * 4096 + 77  # more tiles than there can be parts
    positions = make_integers(0, length, 20000).unique()
    mask = ctensor.zeros(length, dtype=ctensor.bool).index_fill_(0, positions, True)
    assert ctensor.equal(mask.cuda().nonzero().cpu(), positions[:, None])


def test_masked_scatter_and_select_have_two_derivatives():
    def compute_gradients(x, source, mask):
        x, source = x.requires_grad_(), source.requires_grad_()
        y = (x * 1).T.masked_scatter_(mask.T, source).square().contiguous()[mask.T | (x.T > 4)]
        gradients = ctensor.autograd.grad(y.square().sum(), (x, source), create_graph=True)
        second_gradients = ctensor.autograd.grad(sum(gradient.sum() for gradient in gradients), (x, source))
        return tuple(gradient.detach() for gradient in (*gradients, *second_gradients))

    x = make_integers(0, 9, 4, 5, dtype="float32")
    assert_matches_cpu(compute_gradients, x, make_integers(0, 9, 3, 7, dtype="float32"), x % 2 == 0)


def test_scalar_tensor_subscript_acts_as_an_integer():
    def apply_subscripts(x, i, j):
        reads = x[i], x[i, j], x[:, i, j], x[i, :, j], x[j, :, i], x[i, 0, j], x[..., i]
        keys = i, (slice(None), i), (i, ..., i), (i, j), (i, slice(None), j)
        return *reads, *(assign_to_copy(x, key, value) for key in keys for value in (7, x[key] * 2))

    assert_matches_cpu(apply_subscripts, ctensor.arange(60.0).view(3, 4, 5), ctensor.tensor(-2), ctensor.tensor([2, 0]))


@pytest.mark.parametrize("category_count", [5, 700])
@pytest.mark.parametrize("scale", [1, 1e308])
def test_multinomial_samples_in_proportion_to_weights(category_count, scale):
    ctensor.manual_seed(0)
    weights = ctensor.zeros(category_count, dtype=ctensor.float32 if scale == 1 else ctensor.float64)
    categories = [1, 65 % category_count, category_count - 1]  # with 700, one thread has the first two
    weights[categories] = ctensor.tensor([0.25, 0.75, 1], dtype=weights.dtype) * scale
    counts = weights.cuda().expand(400, -1).multinomial(1).view(-1).cpu().bincount(minlength=category_count)
    assert counts[categories].sum() == 400
    np.testing.assert_allclose(counts[categories].numpy(), [50, 150, 200], atol=40)


INVALID_CALLS = {
    "non-negative weights": [
        lambda x: (x * 0).multinomial(1),
        lambda x: (x - 2).multinomial(1),
        lambda x: (x / (x - 1)).multinomial(1),
        lambda x: (x * math.nan).multinomial(2),
        lambda x: (x - 2).multinomial(2, replacement=True),
    ],
    "at least the 3 elements that mask selects, but got 2": [lambda x: x.masked_scatter(x > 0, x[:2])],
    "sum to output_size": [
        lambda x: x.repeat_interleave(x.long(), output_size=9),
        lambda x: x.repeat_interleave(x.long() * 2 - 3, output_size=3),
    ],
    r"in \[0, 1\]": [lambda x: x.bernoulli(), lambda x: x.quantile(x[1]), lambda x: x.quantile(x)],
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_values_raise_runtime_error_by_the_next_read(message):
    for call in INVALID_CALLS[message]:
        with pytest.raises(RuntimeError, match=message):
            call(ctensor.arange(1.0, 4.0, device="cuda")).tolist()


# Each function takes a 4 x 6 matrix of positive values and a vector of 4 row indices. The limit is on launches.
CALLS_WITHOUT_READS = {
    "gather": (lambda x, i: x[i], 1),
    "embedding": (lambda x, i: F.embedding(i, x), 1),
    "index_add_": (lambda x, i: x.clone().index_add_(0, i, x), 2),
    "topk": (lambda x, i: x.topk(2), 1),
    "nanmedian": (lambda x, i: x.nanmedian(1), 1),
    "multinomial": (lambda x, i: x.multinomial(1), 2),
    "multinomial without replacement": (lambda x, i: x.multinomial(2), 20),
    "bernoulli": (lambda x, i: (x / 100).bernoulli(), 9),
    "quantile": (lambda x, i: x.quantile(0.5), 25),
    "masked_scatter": (lambda x, i: x.masked_scatter(x > 3, x), 4),
    "nonzero_static": (lambda x, i: (x > 3).nonzero_static(size=3), 4),
    "masked fill": (lambda x, i: x.__setitem__(x < 0, 1), 2),
    "repeat_interleave": (lambda x, i: x.repeat_interleave(i, 0, output_size=6), 12),
    "scatter_reduce_": (lambda x, i: x.new_zeros(999).scatter_reduce_(0, i, x[0], "amax"), 25),
    "assignment at a scalar tensor": (lambda x, i: x.__setitem__((slice(None), i[1]), 1), 1),
    "scalar tensor beside an index": (lambda x, i: x[i[1], i], 1),
}


@requires_mock_driver
@pytest.mark.parametrize("name", CALLS_WITHOUT_READS)
def test_call_reads_nothing_to_the_host(name):
    x, index = ctensor.arange(1.0, 25.0, device="cuda").view(4, 6), ctensor.arange(4, device="cuda")
    call, max_launch_count = CALLS_WITHOUT_READS[name]
    sync_count, launch_count = mock_driver.get_host_sync_count(), mock_driver.get_launch_count()
    call(x, index)
    assert mock_driver.get_host_sync_count() == sync_count
    assert mock_driver.get_launch_count() - launch_count <= max_launch_count


def test_sampling_and_selection_replay_in_a_graph():
    x, graph = ctensor.zeros(9000, device="cuda"), ctensor.cuda.CUDAGraph()
    with ctensor.cuda.graph(graph):
        results = x.multinomial(1), x.topk(2).indices[:1], x.long().sort().indices[-1:]
    for index in (8999, 5):
        x.zero_()[index] = 1
        graph.replay()
        assert [result.item() for result in results] == [index] * 3


@requires_mock_driver
@pytest.mark.parametrize("call", [lambda x: x[x], lambda x: x.nonzero()])
def test_compaction_reads_as_often_as_item(call):
    x = ctensor.ones(3, 5000, dtype=ctensor.bool, device="cuda")
    counts = [mock_driver.get_host_sync_count()]
    for function in (lambda x: x[0, 0].item(), call):
        launch_count = mock_driver.get_launch_count()
        function(x)
        counts.append(mock_driver.get_host_sync_count())
    assert (counts[2] - counts[1], mock_driver.get_launch_count() - launch_count) == (counts[1] - counts[0], 2)
