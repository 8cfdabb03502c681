"""The multi-tensor kernels of the optimizers, of gradient clipping and of GradScaler. tests/cuda runs some on a GPU."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch

import ctensor
from ctensor.nn import utils
from tests.optim.test_optim import OPTIMIZERS
from tests.support.reference import (
    assert_both_raise,
    assert_matches_torch,
    assert_results_close,
    make_random_array,
    make_tensor,
)

pytestmark = pytest.mark.each_instruction_set
SHAPES = [(), (0, 3), (5,), (3, 7), (4096,), (67, 131)]


def assert_device_matches_torch(function, device, tolerance=None):
    """Compare the tensors that `function(library, device)` returns, for which PyTorch runs on the CPU."""
    assert_results_close(
        [tensor.detach().cpu() for tensor in function(ctensor, device)], function(torch, "cpu"), tolerance
    )


def make_parameters(library, device, shapes=SHAPES, dtypes=("float32",)):
    rng, params = np.random.default_rng(0), []
    for dtype in dtypes:
        for shape in shapes:
            param, grad = (make_tensor(library, make_random_array(rng, shape, dtype)).to(device) for _ in range(2))
            params.append(param.requires_grad_())
            param.grad = grad
    return params


def create_optimizer(library, expression, params):
    return eval(expression, vars(library.optim) | {"p": params, "tensor": library.tensor})


def list_state(optimizer):
    return [state[key] for state in optimizer.state_dict()["state"].values() for key in sorted(state)]


@pytest.mark.parametrize("expression", OPTIMIZERS)
def test_step_matches_pytorch_for_mixed_dtypes_and_step_counts(device, expression):
    def compute_results(library, device):
        params = make_parameters(library, device, dtypes=("float32", "float64", "complex64"))
        optimizer, late_grad = create_optimizer(library, expression, params), params[2].grad
        for step in range(3):
            params[2].grad = late_grad if step else None
            optimizer.step()
        return params + list_state(optimizer)

    assert_device_matches_torch(compute_results, device, 2e-5)


@pytest.mark.parametrize("expression", ["SGD(p, 0.1, 0.9, 0.2, 0.1)", "Adam(p, 0.1, weight_decay=0.5)"])
def test_step_matches_pytorch_for_any_layout_and_aliasing(device, expression):
    def compute_results(library, device):
        memory, values = (tensor.detach() for tensor in make_parameters(library, device, [(900,)] * 2))
        params = [
            memory[1:101], memory[101:200], memory[150:260], memory[300:400].view(10, 10).t(), memory[400:500:2],
            memory[500:620].view(2, 3, 4, 5).permute(0, 3, 1, 2), memory[700:750], memory[800:810],
        ]  # fmt: skip
        for param in params:
            param.requires_grad_().grad = values[: param.numel()].view(param.shape)
        params[-2].grad, params[-1].grad = values[0].expand(50), params[-1].detach()
        optimizer = create_optimizer(library, expression, params)
        optimizer.step()
        optimizer.param_groups[0]["params"].append(params[0])
        optimizer.step()
        return [memory, values, *list_state(optimizer)]

    assert_device_matches_torch(compute_results, device, 2e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_reduced_precision_step_rounds_once(device, dtype):
    params = make_parameters(ctensor, device, dtypes=[dtype])
    references = [param.detach().float() for param in params]
    for param, reference in zip(params, references, strict=True):
        reference.grad = param.grad.float()
    optimizers = [ctensor.optim.AdamW(group, 0.1) for group in (params, references)]
    for optimizer in optimizers:
        optimizer.step()
    assert all(param.equal(reference.to(param.dtype)) for param, reference in zip(params, references, strict=True))
    assert all(map(ctensor.equal, *map(list_state, optimizers)))


def test_bfloat16_store_rounds_ties_to_even_and_keeps_nan():
    low_halves = np.array([0, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    buffer = ctensor.from_numpy((np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | low_halves).view(np.float32))
    param = ctensor.zeros(buffer.shape, dtype=ctensor.bfloat16)
    param.grad, optimizer = ctensor.zeros_like(param), ctensor.optim.SGD([param], 1, momentum=1)
    optimizer.state[param]["momentum_buffer"] = buffer
    optimizer.step()
    np.testing.assert_array_equal(param.float(), (-buffer).bfloat16().float())


def test_step_reads_tensor_options(device):
    def compute_results(library, device):
        params = make_parameters(library, device)
        rate, beta2 = library.tensor([0.1], device=device), library.tensor(0.9, dtype=library.float64, device=device)
        optimizer = library.optim.AdamW(params, rate, (library.tensor(0.5), beta2))
        for _ in range(2):
            optimizer.step()
            rate.mul_(0.5)
        return params

    assert_device_matches_torch(compute_results, device, 2e-5)


def test_step_gives_same_bits_for_any_thread_count():
    def run_step(thread_count):
        params = make_parameters(ctensor, "cpu", [(300, 301), (7,), (50_000,)], ["float32", "bfloat16"])
        ctensor.set_num_threads(thread_count)
        total_norm = utils.clip_grad_norm_(params, 1)
        ctensor.optim.Adam(params).step()
        return [total_norm, *params]

    assert all(map(ctensor.equal, run_step(1), run_step(3)))


@pytest.mark.parametrize("expression", OPTIMIZERS)
def test_differentiable_step_matches_the_kernel_and_finite_differences(expression):
    def run_steps(leaf, differentiable=True):
        param = leaf.clone()
        optimizer = create_optimizer(ctensor, f"{expression[:-1]}, {differentiable=})", [param])
        for _ in range(3):
            param.grad = param.clone().sin() + 2
            optimizer.step()
        return param

    (leaf,) = make_parameters(ctensor, "cpu", [(2, 2)], ["float64"])
    ctensor.testing.assert_close(run_steps(leaf), run_steps(leaf.detach(), False), rtol=1e-12, atol=1e-12)
    assert ctensor.autograd.gradcheck(run_steps, leaf)


def test_differentiable_step_gives_pytorch_gradient_for_the_learning_rate():
    def compute_gradients(library):
        (leaf,) = make_parameters(library, "cpu", [(3,)])
        param, rate = leaf.clone(), library.tensor(0.1, requires_grad=True)
        param.grad = leaf.sin()
        library.optim.SGD([param], rate, differentiable=True).step()
        return library.autograd.grad(param.square().sum(), [leaf, rate])

    assert_matches_torch(compute_gradients)


def make_sparse_gradient(library):
    param = library.ones(4, 2, requires_grad=True)
    param.grad = library.sparse_coo_tensor([[0, 2, 0]], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], (4, 2))
    return param


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("expression", ["SGD(p, 0.1)", "SGD(p, 0.1, 0.9, 0.2)", OPTIMIZERS[2]])
def test_sgd_accepts_sparse_gradients(expression):
    def compute_results(library):
        params = [make_sparse_gradient(library), *make_parameters(library, "cpu", [(3,)])]
        optimizer, scaler = (
            create_optimizer(library, expression, params),
            library.amp.GradScaler("cpu", 2.0),
        )
        scaler.scale(library.ones(()))
        for _ in range(3):
            scaler.step(optimizer)
            scaler.update()
            library.nn.utils.clip_grads_with_norm_(params, 1, library.tensor(1.5))
        return params

    assert_matches_torch(compute_results)
    assert_both_raise(lambda library: library.optim.Adam([make_sparse_gradient(library)]).step(), "sparse gradients")


@pytest.mark.parametrize(
    "make_state, message",
    [
        (lambda: ctensor.zeros(4), r"exp_avg must have dtype ctensor.float32 and shape \[5\]"),
        (lambda: ctensor.zeros(5, device="meta"), "same device"),
        (lambda: ctensor.zeros(()).expand(5), "single memory location"),
        (lambda: ctensor.from_numpy(np.frombuffer(bytes(20), np.float32)), "read-only"),
    ],
)
def test_step_rejects_invalid_state_before_any_update(make_state, message):
    params = make_parameters(ctensor, "cpu", [(5,)] * 2)
    optimizer = ctensor.optim.Adam(params)
    optimizer.step()
    optimizer.state[params[1]]["exp_avg"], expected = make_state(), params[0].clone()
    with pytest.raises(RuntimeError, match=message):
        optimizer.step()
    assert params[0].equal(expected) and optimizer.state[params[0]]["step"] == 1


def test_step_and_clipping_run_on_meta_device():
    params = make_parameters(ctensor, "meta")
    assert utils.clip_grad_norm_(params, 1).is_meta
    optimizer = ctensor.optim.AdamW(params)
    optimizer.step()
    assert optimizer.state[params[3]]["exp_avg"].is_meta


# Clipping


@pytest.mark.parametrize("norm_type", [2, 1, math.inf, -math.inf, 0, 0.5, 3, -2])
def test_clip_grad_norm_matches_pytorch_for_each_order(device, norm_type):
    def compute_results(library, device):
        params = make_parameters(library, device, SHAPES[2:], ["float32", "float64", "complex64"])
        params[1].grad = params[1].grad.repeat(1, 2)[:, ::2]
        total_norm = library.nn.utils.clip_grad_norm_([*params, params[0]], 1e-5, norm_type)
        return [total_norm / total_norm.detach().clamp(max=1), *(param.grad * 1e5 for param in params)]

    assert_device_matches_torch(compute_results, device, 1e-4)


@pytest.mark.parametrize("norm_type", [2, 1, 7])
@pytest.mark.parametrize(
    "dtype, value", [("float32", 1e30), ("float32", 1e-30), ("float32", 0.1), ("float64", 1e200), ("float64", 1e-200)]
)
def test_total_norm_neither_overflows_nor_underflows(device, dtype, value, norm_type):
    tensors = [ctensor.full((size,), -value, dtype=getattr(ctensor, dtype), device=device) for size in (30_000, 3)]
    total_norm = utils.get_total_norm([*tensors, ctensor.zeros_like(tensors[0])], norm_type).item()
    assert total_norm == pytest.approx(value * 30_003 ** (1 / norm_type), rel=2e-6, abs=0)


@pytest.mark.parametrize("norm_type", [2, 1, math.inf, -math.inf, 3])
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_clip_grad_norm_propagates_nonfinite_values(device, value, norm_type):
    def compute_results(library, device):
        params = make_parameters(library, device, [(9001,), (3,)])
        params[0].grad[9000] = value
        return [library.nn.utils.clip_grad_norm_(params, 1, norm_type), *(param.grad for param in params)]

    assert_device_matches_torch(compute_results, device)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_clipping_functions_match_pytorch(device, dtype):
    def compute_results(library, device):
        params, functions = make_parameters(library, device, SHAPES[2:], [dtype]), library.nn.utils
        total_norm = functions.get_total_norm(param.grad for param in params)
        functions.clip_grads_with_norm_(params, 50, total_norm)
        params[0].grad[0] = math.nan
        functions.clip_grad_value_(params, 0.3)
        return [total_norm.to(params[0].dtype), *(param.grad for param in params)]

    assert_device_matches_torch(compute_results, device)


def test_clip_grad_norm_reports_nonfinite_norm_and_empty_generator():
    (param,) = make_parameters(ctensor, "cpu", [(2,)])
    param.grad = ctensor.tensor([1, math.inf])
    with pytest.raises(RuntimeError, match="non-finite value inf"):
        utils.clip_grad_norm_(param, 1, error_if_nonfinite=True)
    assert param.grad[0] == 1
    with pytest.warns(UserWarning, match="empty generator"):
        assert utils.clip_grad_norm_((param for _ in ()), 1) == 0


def test_backward_detects_clipping_of_a_saved_gradient():
    (param,) = make_parameters(ctensor, "cpu", [(2,)])
    loss = (param * param.grad).sum()
    utils.clip_grad_value_(param, 0.1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


# GradScaler


@pytest.mark.parametrize("expression", ["SGD(p, 0.1, 0.9)", "SGD(p, 0.1, 0.9, 0.2)", "AdamW(p, 0.1)"])
def test_grad_scaler_skips_nonfinite_steps_as_pytorch_does(device, expression):
    def compute_gradients(library, device):
        params, history = make_parameters(library, device, [(5,), (4100,)]), []
        optimizer = create_optimizer(library, expression, params)
        scaler = library.amp.GradScaler(device, 1024.0, growth_interval=2)
        for step, value in enumerate([math.inf, 1, 2, 3, math.nan, 4]):
            optimizer.zero_grad()
            scaler.scale(params[0].sum() + params[1][-1] * value).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            history.append(library.tensor([*scaler.state_dict().values()]))
        return [*history, *params, params[1].grad, *list_state(optimizer)]

    assert_device_matches_torch(compute_gradients, device, 2e-5)


def test_grad_scaler_does_not_call_an_overridden_step_when_skipping(device):
    class CountingSGD(ctensor.optim.SGD):
        call_count = 0

        def step(self, closure=None):
            self.call_count += 1
            return "result"

    (param,) = make_parameters(ctensor, device, [(2,)])
    optimizer, scaler, results = CountingSGD([param]), ctensor.amp.GradScaler(device), []
    for value in (1, math.inf):
        scaler.scale(param.sum() * value).backward()
        results.append(scaler.step(optimizer))
        scaler.update()
    assert (results, optimizer.call_count) == (["result", None], 1)


@pytest.mark.parametrize(
    "statements",
    [
        "s.step(o)", "s.update()", "s.scale(1)", "s.scale(x); s.update()", "s.scale(x); s.unscale_(o); s.unscale_(o)",
        "s.scale(x); s.step(o); s.step(o)", "s.scale(x); s.step(o); s.unscale_(o)", "s.step(o, closure=None)",
        "s.scale(x); x.grad = None; s.step(o)", "s.scale(x); s.update(x)", "s.load_state_dict({})",
        "s.scale(x); s.step(o); pickle.dumps(s)", "type(s)('cpu', growth_factor=1)", "type(s)('cpu', backoff_factor=1)",
        "x.data = x.half(); x.grad = x.detach(); s.scale(x); s.step(o)",
    ],
)  # fmt: skip
def test_grad_scaler_rejects_misuse_as_pytorch_does(statements):
    def run_operations(library):
        (param,) = make_parameters(library, "cpu", [(2,)])
        scaler, optimizer = library.amp.GradScaler("cpu"), library.optim.SGD([param])
        exec(statements, {"s": scaler, "o": optimizer, "x": param, "pickle": pickle})

    assert_both_raise(run_operations)


def test_grad_scaler_state_and_accessors_match_pytorch():
    def compute_results(library):
        params = make_parameters(library, "cpu", [(2,)])
        scaler, disabled = (
            library.amp.GradScaler("cpu", 2.0**127),
            library.amp.GradScaler("cpu", enabled=False),
        )
        scaler.set_growth_interval(1), scaler.set_backoff_factor(0.25), scaler.set_growth_factor(4.0)
        results = [scaler.scale([library.zeros(1), (library.ones(()),)]), disabled.scale(3), disabled.state_dict()]
        scaler.step(library.optim.SGD(params))
        scaler.update()  # growth would overflow
        results.append(scaler.get_scale())
        scaler.update(library.tensor(8.0))
        results.append(copy.deepcopy(scaler).state_dict())
        scaler.load_state_dict(torch.amp.GradScaler("cpu", 32.0, growth_interval=7).state_dict())
        return results, scaler.get_scale(), scaler.get_growth_interval(), disabled.get_scale(), disabled.is_enabled()

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("eps", [1e-30, 1e-20, 1e-15, 1e-8])
def test_adam_steps_match_pytorch_for_tiny_gradients(eps):
    def run_steps(library):
        parameter = library.zeros(3, requires_grad=True)
        optimizer = library.optim.Adam([parameter], lr=0.1, eps=eps)
        for _ in range(3):
            parameter.grad = library.tensor([1e-18, -2e-18, 1e-16])
            optimizer.step()
        return parameter.tolist()

    assert run_steps(ctensor) == pytest.approx(run_steps(torch), rel=1e-2)
