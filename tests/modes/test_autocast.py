"""Autocast on the CPU, against PyTorch."""

import collections
import re
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from ctensor import autocast
from tests.opinfo import CALLS
from tests.support.autocast import get_result_dtypes

# PyTorch composes these operators of products that its autocast lowers. ctensor computes them in float32.
FLOAT32_OPERATORS = ("cov", "corrcoef", "linalg.pinv")


def is_weighted_loss(call):
    """Return whether `call` is a weighted loss, which PyTorch composes in Python without the float32 policy."""
    return call.name.endswith(("mse_loss", "l1_loss", "huber_loss")) and "weight" in call.kwargs


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("lowered_arguments", ["none", "all", "first"])
def test_every_operator_has_pytorch_result_dtypes(lowered_arguments):
    mismatches, compared_count = [], 0
    for call in CALLS:
        is_redundant = lowered_arguments == "first" and repr(call).count("Sample(") < 2
        if is_redundant or call.name in FLOAT32_OPERATORS or is_weighted_loss(call):
            continue
        if (expected := get_result_dtypes(call, torch, "cpu", lowered_arguments, True)) is None:
            continue
        compared_count += 1
        if (actual := get_result_dtypes(call, ctensor, "cpu", lowered_arguments, True)) != expected:
            without_autocast = [
                get_result_dtypes(call, library, "cpu", lowered_arguments, False) for library in (ctensor, torch)
            ]
            if without_autocast != [actual, expected]:  # otherwise the libraries differ in promotion
                mismatches.append(f"{call}: {actual}, but PyTorch gives {expected}")
    assert mismatches == [] and compared_count > 100


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_training_step_matches_pytorch(dtype):
    def compute_loss_and_gradients(library):
        library.manual_seed(0)
        nn = library.nn
        model = nn.Sequential(
            nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Linear(16, 4)
        )
        with library.autocast("cpu", getattr(library, dtype)):
            logits = model(library.randn(32, 8))
            loss = nn.functional.cross_entropy(logits, library.arange(32) % 4)
        loss.backward()
        return [logits, loss, *(parameter.grad for parameter in model.parameters())]

    for actual, expected in zip(*map(compute_loss_and_gradients, (ctensor, torch)), strict=True):
        assert str(actual.dtype) == f"c{str(expected.dtype).replace('torch', 'tensor')}"
        np.testing.assert_allclose(actual.tolist(), expected.tolist(), atol=0.03 if dtype == "bfloat16" else 0.004)


def test_autocast_exempts_out_in_place_dtype_and_wide_arguments():
    x = ctensor.full((2, 2), 1.001)
    float32_product = x @ x
    with autocast("cpu"):
        assert ctensor.equal(ctensor.mm(x, x, out=ctensor.empty(2, 2)), float32_product)
        assert ctensor.equal(ctensor.zeros(2, 2).addmm_(x, x), float32_product)
        assert ctensor.equal(ctensor.inner(x, x, out=ctensor.empty(2, 2)), float32_product)
        assert ctensor.mm(input=x, mat2=x, out=None).dtype is ctensor.bfloat16
        assert x.bfloat16().prod().dtype is ctensor.float32
        assert x.bfloat16().prod(dtype=ctensor.float16).dtype is ctensor.float16
        for dtype in (ctensor.float64, ctensor.int64, ctensor.complex64):
            assert (x.to(dtype) @ x.to(dtype)).dtype is dtype
        assert (x.to("meta") @ x.to("meta")).dtype is ctensor.float32


def test_autocast_does_not_reach_operators_inside_a_definition():
    x = ctensor.randn(4, 4, generator=ctensor.Generator().manual_seed(0))
    functions = [ctensor.cov, ctensor.linalg.pinv, lambda x: ctensor.cdist(x, x, 2, "use_mm_for_euclid_dist")]
    expected = [function(x).tolist() for function in functions]
    with autocast("cpu"):
        assert [function(x).tolist() for function in functions] == expected


def test_numpy_functions_ignore_autocast():
    x = ctensor.full((2, 2), 1.001, requires_grad=True)
    expected = (x @ x).tolist()
    with autocast("cpu"):
        assert np.matmul(x, x).tolist() == np.dot(x, x).tolist() == expected


def test_autocast_keeps_subclass():
    subclass = type("Subclass", (ctensor.Tensor,), {})
    x = ctensor.ones(2, 2).as_subclass(subclass)
    with autocast("cpu"):
        assert type(x @ x) is subclass and (x @ x).dtype is ctensor.bfloat16


def test_contexts_nest_and_restore_after_errors():
    x = ctensor.ones(2, 2)
    with (outer_context := autocast("cpu", ctensor.float16)):
        with autocast("cpu", enabled=False), outer_context:
            assert (x @ x).dtype is ctensor.float16
        with autocast("cpu", enabled=False, cache_enabled=False):
            assert (x @ x).dtype is ctensor.float32 and not ctensor.is_autocast_cache_enabled()
        with pytest.raises(RuntimeError, match=r"^mm\(\)"), ctensor.cpu.amp.autocast():
            assert ctensor.get_autocast_cpu_dtype() is ctensor.bfloat16
            x.mm(ctensor.ones(3, 3))
        with autocast("cpu"):
            assert (x @ x).dtype is ctensor.float16
        assert ctensor.is_autocast_cpu_enabled() and not ctensor.is_autocast_enabled()
    assert not ctensor.is_autocast_enabled("cpu") and ctensor.get_autocast_dtype("cpu") is ctensor.bfloat16


def test_autocast_state_is_thread_local():
    x, dtypes = ctensor.ones(2, 2), []
    barrier = threading.Barrier(2, timeout=30)

    @autocast("cpu", ctensor.float16)
    def multiply_matrices():
        barrier.wait()
        dtypes.append((x @ x).dtype)

    def run_thread():
        dtypes.append((x @ x).dtype)
        multiply_matrices()
        dtypes.append((x @ x).dtype)

    with autocast("cpu"):
        (thread := threading.Thread(target=run_thread)).start()
        multiply_matrices()
        thread.join()
        assert (x @ x).dtype is ctensor.bfloat16
    assert collections.Counter(dtypes) == {ctensor.float32: 2, ctensor.float16: 2}


def test_setters_enable_autocast_without_a_context():
    x = ctensor.ones(2, 2)
    try:
        ctensor.set_autocast_enabled("cpu", True)
        ctensor.set_autocast_enabled(True)
        assert (x @ x).dtype is ctensor.bfloat16 and ctensor.is_autocast_enabled("cuda")
    finally:
        ctensor.set_autocast_cpu_enabled(False)
        ctensor.set_autocast_enabled(False)
    assert ctensor.get_autocast_gpu_dtype() is ctensor.float16


def test_autocast_rejects_invalid_arguments():
    assert [ctensor.amp.is_autocast_available(name) for name in ("cpu", "cuda", "meta")] == [True, True, False]
    with pytest.raises(RuntimeError, match="device_type must be 'cpu' or 'cuda'"):
        autocast("meta")
    with pytest.raises(ValueError, match="device_type must be a str"):
        autocast(ctensor.device("cpu"))
    with pytest.raises(TypeError, match="enabled must be a bool"):
        autocast("cpu", enabled=1)
    with pytest.raises(TypeError, match="floating-point"):
        ctensor.set_autocast_dtype("cpu", ctensor.int8)
    with pytest.warns(UserWarning, match="Disabling autocast"), autocast("cpu", ctensor.float32):
        assert not ctensor.is_autocast_enabled("cpu")


@pytest.mark.parametrize("cache_enabled", [False, True])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_cache_converts_a_weight_once(cache_enabled, requires_grad):
    x, weight = ctensor.ones(2, 2, dtype=ctensor.bfloat16), ctensor.ones(2, 2, requires_grad=requires_grad)
    with ctensor.profiler.profile() as profiler, autocast("cpu", cache_enabled=cache_enabled):
        x.mm(weight)
        with autocast("cpu"):
            x.mm(weight)
        x.mm(weight)
        ctensor.clear_autocast_cache()
        x.mm(weight)
    with ctensor.profiler.profile() as reference_profiler:
        x.mm(x)
    copy_counts = [sum(event.name == "copy.copy" for event in run.events()) for run in (profiler, reference_profiler)]
    assert copy_counts[0] - 4 * copy_counts[1] == (2 if cache_enabled and requires_grad else 4)


def test_cache_is_released_when_the_outermost_context_exits():
    weight = ctensor.ones(2, 2, requires_grad=True)
    weight_ref = weakref.ref(weight)
    with autocast("cpu"):
        weight @ weight
        del weight
    assert weight_ref() is None


UPDATES = {
    "in place": lambda weight: weight.mul_(2),
    "through detach": lambda weight: weight.detach().fill_(2),
    "through data": lambda weight: weight.data.mul_(2),
    "through data with out": lambda weight: ctensor.mul(weight, 2, out=weight.data),
    "data assignment": lambda weight: setattr(weight, "data", weight * 2),
    "optimizer": lambda weight: ctensor.optim.SGD([weight], lr=0.5, maximize=True).step(),
}


@pytest.mark.parametrize("update", UPDATES)
def test_cache_follows_weight_updates(update):
    x, weight = ctensor.ones(2, 2), ctensor.nn.Parameter(ctensor.ones(2, 2))
    with autocast("cpu"):
        F.linear(x, weight).sum().backward()
        with ctensor.no_grad():
            UPDATES[update](weight)
        assert F.linear(x, weight).tolist() == [[4, 4], [4, 4]]


def test_cache_follows_in_place_transpose():
    identity, weight = ctensor.eye(2), ctensor.tensor([[1.0, 2], [3, 4]], requires_grad=True)
    with autocast("cpu"), ctensor.no_grad():
        identity @ weight
        assert (identity @ weight.t_()).tolist() == [[1, 3], [2, 4]]


def test_cache_follows_grad_mode_and_dtype():
    x, weight = ctensor.ones(2, 2), ctensor.ones(2, 2, requires_grad=True)
    with autocast("cpu"):
        with ctensor.no_grad():
            x @ weight
        for _ in range(2):
            (x @ weight).sum().backward()
        with autocast("cpu", ctensor.float16):
            assert (x @ weight).dtype is ctensor.float16
    assert weight.grad.dtype is ctensor.float32 and weight.grad.tolist() == [[4, 4], [4, 4]]


@pytest.mark.parametrize("run_backward", [ctensor.Tensor.backward, ctensor.autograd.backward])
def test_backward_runs_without_autocast(run_backward):
    x, weight = ctensor.full((1, 1), 1.001), ctensor.ones(1, 1, requires_grad=True)
    loss = (x @ weight).sum()
    with autocast("cpu"):
        run_backward(loss)
        assert ctensor.is_autocast_enabled("cpu")
    assert weight.grad.item() == x.item()


@pytest.mark.parametrize("cast_inputs", [None, "float32"])
@pytest.mark.parametrize("enabled", [False, True])
def test_custom_fwd_and_custom_bwd_match_pytorch(cast_inputs, enabled):
    def list_states(library):
        states = []

        class Scale(library.autograd.Function):
            @staticmethod
            @library.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs and getattr(library, cast_inputs))
            def forward(ctx, x, options):
                states.extend([library.is_autocast_enabled("cpu"), x.dtype, *(item.dtype for item in options["k"])])
                return x * 2

            @staticmethod
            @library.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                states.extend([library.is_autocast_enabled("cpu"), library.get_autocast_dtype("cpu")])
                return grad * 2, None

        x = library.ones(2, dtype=library.float16, requires_grad=True)
        with library.autocast("cpu", library.float16, enabled):
            result = Scale.apply(x, {"k": [x.detach(), x.detach().double(), x.long()]})
        result.sum().backward()
        return [str(state).rpartition(".")[2] for state in [*states, x.grad.dtype]]

    assert list_states(ctensor) == list_states(torch)


def test_sparse_product_follows_the_dense_rule():
    x = ctensor.full((2, 2), 1.001)
    float32_product = (x @ x).tolist()
    with autocast("cpu"):
        assert (x.to_sparse() @ x.bfloat16()).dtype is ctensor.sparse.mm(x.to_sparse(), x).dtype is ctensor.bfloat16
        assert ctensor.zeros(2, 2).addmm_(x.to_sparse(), x).tolist() == float32_product


def test_cuda_policies_match_pytorch_header():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    policies = {
        "LOWER_PRECISION_FP": "lower_precision",
        "FP32": "float32",
        "FP32_SET_OPT_DTYPE": "float32",
        "PROMOTE": "promote",
    }
    mismatches, compared_count = [], 0
    for macro, expected in policies.items():
        definition = re.search(rf"#define AT_FORALL_{macro}\(_\)((?:.*\\\n)*.*)", header)[1]
        for name in re.findall(r" _\((\w+)", definition):
            modules = [ctensor.linalg] if name.startswith("linalg_") else [ctensor, F]
            for module in modules:
                if (public_name := name.removeprefix("linalg_")) in module.__all__:
                    operator = getattr(module, public_name)
                    actual = operator.autocast.get("cuda") if isinstance(operator.autocast, dict) else operator.autocast
                    compared_count += 1
                    if actual not in (expected, "composite"):  # a composite calls an operator with the policy
                        mismatches.append(f"{module.__name__}.{name}: {actual}, but PyTorch has {expected}")
    assert mismatches == [] and compared_count > 60


def test_grad_scaler_is_exported_under_each_name():
    assert ctensor.GradScaler is ctensor.amp.GradScaler
    assert ctensor.cpu.amp.GradScaler(8.0).scale(ctensor.ones(())).item() == 8
    assert ctensor.cuda.amp.GradScaler(enabled=False).get_scale() == 1
