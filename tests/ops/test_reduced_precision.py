"""float16 and bfloat16 compute and accumulate in float32, and round once."""

import copy
import io

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from tests.opinfo import CALLS
from tests.opinfo.calls import run_call
from tests.opinfo.long_sums import LONG_CALLS
from tests.opinfo.precision import SCALES, check_rounded_once, round_to
from tests.support.layouts import randomize_layout, wrap_array
from tests.support.reference import make_random_array, make_tensor, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
parametrize_dtype = pytest.mark.parametrize("dtype", SCALES)
FLOAT_CALLS = [call for call in [*CALLS, *LONG_CALLS] if "f" in call.kinds and not call.is_random]
OPTIMIZERS = {
    "Adam": {"lr": 0.01},
    "AdamW": {"lr": 0.01, "amsgrad": True, "weight_decay": 0.1},
    "SGD": {"lr": 0.01, "momentum": 0.999, "weight_decay": 1e-5, "nesterov": True},
}


def is_supported(call, library, dtype):
    try:
        run_call(call, library, dtype)
    except (RuntimeError, TypeError):
        return False
    return True


@parametrize_dtype
@pytest.mark.parametrize("name", dict.fromkeys(call.name for call in FLOAT_CALLS))
def test_results_and_gradients_are_rounded_once(name, dtype):
    for call in (call for call in FLOAT_CALLS if call.name == name):
        if is_supported(call, ctensor, dtype):
            for input_scale, grad_scale in SCALES[dtype]:
                check_rounded_once(call, dtype, input_scale, grad_scale)
        else:
            needs_complex32 = name in ("view_as_complex", "view_as_complex_copy")
            assert needs_complex32 or not is_supported(call, torch, dtype)


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "exp", "log_softmax"])
def test_input_may_be_modified_after_an_operator_that_saves_its_result(name):
    def compute_gradient(dtype):
        leaf = ctensor.tensor([-3.5, 0.5, 7], dtype=dtype, requires_grad=True)
        intermediate = leaf.clone()
        result = getattr(intermediate, name)(*[0] * (name == "log_softmax"))
        intermediate += 1
        return ctensor.autograd.grad(result.sum(), leaf)[0].tolist()

    assert compute_gradient(ctensor.bfloat16) == pytest.approx(compute_gradient(ctensor.float64), rel=2**-8)


def test_second_derivative_passes_through_the_upcast():
    x = ctensor.tensor([0.5, 3.5], dtype=ctensor.float16, requires_grad=True)
    (first_derivative,) = ctensor.autograd.grad(x.clone().tanh_().sum(), x, create_graph=True)
    exact_tanh = np.tanh([0.5, 3.5])
    assert ctensor.autograd.grad(first_derivative.sum(), x)[0].tolist() == pytest.approx(
        -2 * exact_tanh * (1 - exact_tanh**2), rel=1e-3
    )


def test_float32_scalar_gets_a_gradient_beyond_the_range_of_float16():
    scale, shift = (ctensor.tensor(1.0, requires_grad=True) for _ in range(2))
    result = ctensor.full((70_000,), 3.0).half() * scale + shift
    result.backward(ctensor.ones_like(result))
    assert (scale.grad.item(), shift.grad.item()) == (210_000, 70_000)


# Accumulation into indexed elements


@parametrize_dtype
@pytest.mark.parametrize("seed", range(24))
def test_accumulation_matches_float64_for_any_layout(seed, dtype):
    """Odd seeds give a target that is too large to be upcast in full."""
    rng = np.random.default_rng(seed)
    shape, dim = [3, 4, 5], seed % 3
    shape[dim] = 4000 if seed % 2 else 6
    initial_values = make_random_array(rng, shape, dtype)
    index = rng.choice(rng.integers(0, shape[dim], 4), [30 if d == dim else size for d, size in enumerate(shape)])
    source = make_random_array(rng, index.shape, dtype)
    flat_index, other_dim = index.reshape(-1)[:30], (dim + 1) % 3
    indices = [None] * 3
    indices[dim], indices[other_dim] = (ctensor.tensor(array) for array in (flat_index, flat_index % shape[other_dim]))
    updates = [
        lambda target, src: target.scatter_add_(dim, ctensor.tensor(index), src),
        lambda target, src: target.index_add_(dim, ctensor.tensor(flat_index), src, alpha=0.3),
        lambda target, src: target.index_put_(indices, src[0, 0, 0], accumulate=True),
    ]
    for update in updates:
        expected = update(*(ctensor.tensor(array.astype(np.float64)) for array in (initial_values, source)))
        actual = update(*(wrap_array(randomize_layout(rng, array)) for array in (initial_values, source)))
        np.testing.assert_allclose(
            to_numpy(actual), to_numpy(expected), rtol=0.51 * ctensor.finfo(actual.dtype).eps, atol=1e-5
        )


def test_accumulation_into_overlapping_rows_loses_no_update():
    buffer = ctensor.zeros(100_000, dtype=ctensor.bfloat16)
    buffer.unfold(0, 2, 1).index_add_(0, ctensor.tensor([5, 6] * 300), buffer.new_ones(600, 2))
    assert buffer[4:9].tolist() == [0, 300, 600, 300, 0]


@pytest.mark.parametrize(
    "update",
    [
        lambda target, index, source: target.index_add_(0, index, source),
        lambda target, index, source: target.index_put_((index,), source, accumulate=True),
        lambda target, index, source: target.put_(index, source, accumulate=True),
        lambda target, index, source: target.scatter_add_(0, index, source),
        lambda target, index, source: target.scatter_reduce_(0, index, source, "sum"),
        lambda target, index, source: target.index_reduce_(0, index, source * 600, "mean", include_self=False),
        lambda target, index, source: target.add_(ctensor.sparse_coo_tensor(index[None], source, target.shape)),
    ],
)
def test_few_updates_do_not_copy_a_large_target(update):
    target, index = ctensor.zeros(4_000_000, dtype=ctensor.bfloat16), ctensor.full((600,), 77)
    ctensor.cpu.empty_cache()
    reserved_before = ctensor.cpu.memory_reserved()
    update(target, index, target.new_ones(600))
    assert ctensor.cpu.memory_reserved() - reserved_before < target.nbytes // 8  # freed blocks stay reserved
    assert target[76:79].tolist() == [0, 600, 0]


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_scatter_reduce_in_place_matches_pytorch_for_few_updates(reduce, include_self):
    rng = np.random.default_rng(0)
    arrays = (
        make_random_array(rng, (3, 900, 2), "float64"),
        rng.integers(0, 3, (2, 7, 2)) * 400,
        make_random_array(rng, (3, 8, 2), "float64"),
    )
    results = []
    for library in (ctensor, torch):
        target, index, src = (make_tensor(library, array) for array in arrays)
        results.append(to_numpy(target.scatter_reduce_(-2, index, src, reduce, include_self=include_self)))
    np.testing.assert_allclose(*results, rtol=1e-12)


@parametrize_dtype
def test_sparse_operators_round_once(dtype):
    dtype = getattr(ctensor, dtype)
    uncoalesced = ctensor.sparse_coo_tensor(ctensor.zeros(2, 4096).long(), ctensor.ones(4096, dtype=dtype), (1, 1))
    for result in (
        uncoalesced.coalesce().values(),
        uncoalesced.to_dense(),
        uncoalesced.sum(0).to_dense(),
        uncoalesced.sum(),
    ):
        assert (result.dtype, result.item()) == (dtype, 4096)
    assert ctensor.full((1, 1), 1024.0, dtype=dtype).add(uncoalesced, alpha=-0.25).item() == 0
    row, column = ctensor.tensor([[2048.0, 1]], dtype=dtype), ctensor.ones(2, 1, dtype=dtype)
    assert ctensor.sparse.addmm(row.new_full((1,), -2048), row.to_sparse(), column).item() == 1


# nn and optim


@pytest.mark.parametrize(
    ("dtype", "weight", "bias", "expected"),
    [(ctensor.bfloat16, [1, 1], -256, 1), (ctensor.float16, [256, 32], -60000, 5568)],
)
@pytest.mark.parametrize("row_count", [1, 40])
def test_linear_adds_bias_before_rounding(dtype, weight, bias, expected, row_count):
    input, weight, bias = (ctensor.tensor(rows, dtype=dtype) for rows in ([[256, 1]] * row_count, [weight] * 3, [bias]))
    assert F.linear(input, weight, bias).unique().tolist() == [expected]


def test_normalize_maps_a_float16_zero_vector_to_zeros():
    assert F.normalize(ctensor.zeros(1, 2).half()).tolist() == [[0, 0]]


@pytest.mark.parametrize("magnitude", [1e-4, 3000])
def test_clip_grad_norm_scales_float16_gradients_of_any_magnitude(magnitude):
    parameters = [ctensor.zeros(5000, dtype=ctensor.float16, requires_grad=True) for _ in range(2)]
    for parameter in parameters:
        parameter.grad = ctensor.full_like(parameter, magnitude)
    total_norm = ctensor.nn.utils.clip_grad_norm_(parameters, 0.008, error_if_nonfinite=True)
    assert total_norm.item() == pytest.approx(100 * magnitude, rel=1e-3)
    assert parameters[0].grad.unique().tolist() == pytest.approx([8e-5], rel=1e-3)


def make_optimizer(library, name, dtype):
    parameter = library.zeros(6, dtype=getattr(library, dtype), requires_grad=True)
    return parameter, getattr(library.optim, name)([parameter], **OPTIMIZERS[name])


def make_gradients(dtype, step_count):
    magnitudes = [0, 1e-6, 1e-3, 1, 300, 2e4] if step_count > 10 else [0.5, 1, 2, 3, 4, 5]
    return round_to(np.random.default_rng(0).uniform(0.5, 1.5, (step_count, 6)) * magnitudes, dtype)


def run_optimizer_steps(parameter, optimizer, gradients):
    for gradient in gradients:
        parameter.grad = parameter.new_tensor(gradient.tolist())
        optimizer.step()


@parametrize_dtype
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_step_matches_float64_after_many_steps(name, dtype):
    steps = []
    for library, parameter_dtype in ((ctensor, dtype), (torch, "float64")):
        parameter, optimizer = make_optimizer(library, name, parameter_dtype)
        for gradient in make_gradients(dtype, 250):
            parameter.detach().zero_()  # the parameter then equals the latest update
            run_optimizer_steps(parameter, optimizer, [gradient])
        steps.append(to_numpy(parameter))
    np.testing.assert_allclose(*steps, rtol=0.52 * ctensor.finfo(getattr(ctensor, dtype)).eps, atol=3e-8)


def test_sgd_adds_weight_decay_before_rounding():
    parameter = ctensor.full((1,), 2.0**-10, dtype=ctensor.float16, requires_grad=True)
    parameter.grad = ctensor.zeros_like(parameter)
    ctensor.optim.SGD([parameter], lr=2**15, weight_decay=2**-16).step()
    assert parameter.item() == 2.0**-11


@parametrize_dtype
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_resumes_exactly_from_its_state_dict(name, dtype):
    (parameter, optimizer), (resumed_parameter, resumed_optimizer) = (
        make_optimizer(ctensor, name, dtype) for _ in range(2)
    )
    run_optimizer_steps(parameter, optimizer, make_gradients(dtype, 11))
    resumed_optimizer.load_state_dict(optimizer.state_dict())
    resumed_parameter.detach().copy_(parameter.detach())
    for pair in ((parameter, optimizer), (resumed_parameter, resumed_optimizer)):
        run_optimizer_steps(*pair, make_gradients(dtype, 11))
    assert resumed_parameter.tolist() == parameter.tolist()


@parametrize_dtype
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("writer", "reader"), [(ctensor, torch), (torch, ctensor)])
def test_optimizer_state_dict_interchanges_with_pytorch(name, dtype, writer, reader):
    runs, gradients = [make_optimizer(library, name, dtype) for library in (writer, reader)], make_gradients(dtype, 3)
    run_optimizer_steps(*runs[0], gradients)
    writer.save(runs[0][1].state_dict(), file := io.BytesIO())
    runs[1][1].load_state_dict(reader.load(io.BytesIO(file.getvalue())))
    runs[0][0].detach().zero_()
    for parameter, optimizer in runs:
        run_optimizer_steps(parameter, optimizer, gradients[:1])
    np.testing.assert_allclose(to_numpy(runs[0][0]), to_numpy(runs[1][0]), rtol=0.03)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_upcasts_unpickled_float16_state(name):
    """Version 0.1.1 pickled the state in the parameter's dtype."""
    parameter, optimizer = make_optimizer(ctensor, name, "float16")
    run_optimizer_steps(parameter, optimizer, make_gradients("float16", 1))
    state = optimizer.state[parameter]
    state.update({key: value.half() for key, value in state.items() if key != "step"})
    parameter, optimizer = copy.deepcopy((parameter, optimizer))
    run_optimizer_steps(parameter, optimizer, make_gradients("float16", 1))
    assert {value.dtype for value in optimizer.state[parameter].values()} == {ctensor.float32}


@pytest.mark.parametrize(
    ("name", "removed_keys"), [("Adam", ["amsgrad", "maximize"]), ("SGD", ["nesterov", "maximize"])]
)
def test_optimizer_disables_options_that_an_older_state_dict_lacks(name, removed_keys):
    parameter = ctensor.zeros(1, requires_grad=True)
    options = {"momentum": 0.9} if name == "SGD" else {}
    optimizer = getattr(ctensor.optim, name)([parameter], **options, **dict.fromkeys(removed_keys, True))
    state_dict = optimizer.state_dict()
    for key in removed_keys:
        del state_dict["param_groups"][0][key]
    optimizer.load_state_dict(state_dict)
    assert [optimizer.param_groups[0][key] for key in removed_keys] == [False, False]


def test_adamw_decouples_weight_decay_of_an_adam_state_dict():
    parameters = [ctensor.zeros(1, requires_grad=True)]
    optimizer = ctensor.optim.AdamW(parameters)
    optimizer.load_state_dict(ctensor.optim.Adam(parameters).state_dict())
    assert optimizer.param_groups[0]["decoupled_weight_decay"] is True


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16], ids=str)
@pytest.mark.parametrize(
    "use_weight",
    [
        lambda weight, step: weight,
        lambda weight, step: weight[:],
        lambda weight, step: weight[[1, 0]],
        lambda weight, step: weight * 1 if step % 2 else weight.gather(0, ctensor.tensor([1, 0])),
    ],
    ids=["identity", "slice", "index", "mixed"],
)
def test_gradient_of_tensor_with_many_consumers_accumulates_in_float32(use_weight, dtype, is_leaf, create_graph):
    leaf = ctensor.ones(2, dtype=dtype, requires_grad=True)
    weight, hook_dtypes = leaf if is_leaf else leaf * 1, []
    weight.register_hook(lambda grad: hook_dtypes.append(grad.dtype))
    total = ctensor.stack([use_weight(weight, step) for step in range(2560)]).sum()
    (grad,) = ctensor.autograd.grad(total, leaf, create_graph=create_graph)
    assert (grad.tolist(), grad.dtype, hook_dtypes) == ([2560, 2560], dtype, [dtype])
