"""`compile` as a function, a decorator and a module, and the Python that runs inside it."""

import copy
import inspect
import io
import pickle
import traceback

import numpy as np
import pytest
import torch

import ctensor
from tests.support.fusion import list_kernels

SIZE = 1 << 16  # enough float32 elements to be deferred


def compute_chain(x):
    """Return a function of `x`."""
    return (x * 2 + 1).relu()


def is_fused(function):
    return [name.split("_")[0] for name in list_kernels(function, ctensor.ones(SIZE))] == ["fused"]


class Chain(ctensor.nn.Module):
    def forward(self, x):
        return compute_chain(x)


def test_compile_has_pytorch_parameters():
    assert list(inspect.signature(ctensor.compile).parameters) == list(inspect.signature(torch.compile).parameters)


def test_compile_wraps_functions_methods_and_classes():
    class Model:
        @ctensor.compile(mode="reduce-overhead", dynamic=True, fullgraph=True)
        def run(self, x):
            return compute_chain(x)

    compiled_class = ctensor.compile(type("CompiledChain", (Chain,), {}))
    function = ctensor.compile(compute_chain, backend="inductor", options={"epilogue_fusion": True})
    assert all(map(is_fused, [function, Model().run, compiled_class()])) and not is_fused(Chain())
    assert (function.__name__, function.__doc__) == (compute_chain.__name__, compute_chain.__doc__)
    assert inspect.signature(function) == inspect.signature(compute_chain)


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"mode": "fast"}, RuntimeError, "mode must be one of"),
        ({"mode": "default", "options": {}}, RuntimeError, "either mode or options"),
        ({"backend": print}, NotImplementedError, "no graph is traced"),
        ({"model": 3}, TypeError, "must be callable, but got int"),
    ],
)
def test_compile_rejects_invalid_arguments(arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        ctensor.compile(**{"model": compute_chain} | arguments)


def test_fusion_can_be_disabled():
    function = ctensor.compile(compute_chain)
    assert ctensor.compile(compute_chain, disable=True) is ctensor.compile(disable=True)(compute_chain) is compute_chain
    assert not is_fused(ctensor.compile(ctensor.compiler.disable(compute_chain)))
    assert not is_fused(ctensor.compile(ctensor.compiler.disable(Chain())))
    assert is_fused(ctensor.compiler.disable(function))
    with ctensor.compiler.set_stance("force_eager"):
        assert not is_fused(function)
    assert not is_fused(ctensor.compiler.set_stance("force_eager")(function)) and is_fused(function)


def test_module_compile_fuses_in_place_and_keeps_state_dict_keys():
    model = ctensor.nn.Sequential(Chain(), ctensor.nn.Tanh())
    model.register_buffer("count", ctensor.zeros(1))
    assert model.compile(mode="max-autotune") is None
    assert is_fused(model) and list(model.state_dict()) == ["count"] and not is_fused(copy.deepcopy(model))


def test_compiled_module_behaves_as_in_pytorch():
    def describe_module(library):
        module = library.nn.Sequential(library.nn.Linear(2, 3), library.nn.Dropout())
        compiled = library.compile(module.eval(), backend="eager")
        observations = [compiled.training, repr(compiled), list(compiled.state_dict()), len(compiled)]
        compiled.train().label = "trained"
        observations += [
            module.training,
            module.label,
            compiled.label,
            compiled._orig_mod is module,
            "label" in dir(compiled),
        ]
        del compiled.label
        compiled.double().load_state_dict(compiled.state_dict())
        return [*observations, hasattr(module, "label"), module[0].weight.element_size()]

    assert describe_module(ctensor) == describe_module(torch)


def test_compiled_module_round_trips_through_copies_and_files():
    compiled = ctensor.compile(ctensor.nn.Sequential(ctensor.nn.Tanh(), ctensor.nn.ReLU()))
    ctensor.save(compiled, stream := io.BytesIO())
    loaded = ctensor.load(io.BytesIO(stream.getvalue()), weights_only=False)
    for module in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled)), loaded):
        assert type(module) is type(compiled) and module._orig_mod is not compiled._orig_mod and is_fused(module)
    in_pytorch = torch.load(io.BytesIO(stream.getvalue()), weights_only=False)
    assert type(in_pytorch) is torch._dynamo.OptimizedModule and type(in_pytorch._orig_mod[0]) is torch.nn.Tanh


def test_compiled_function_sees_changes_of_python_state_and_shapes(capsys):
    settings = {}

    @ctensor.compile
    def compute_result(x):
        y = x * settings["scale"]
        print(y[0].item())
        return y + 1 if y.sum() > 0 else ctensor.from_numpy(np.cumsum(y.numpy()))

    for settings["scale"], size in [(2, SIZE), (3, SIZE + 5), (-1, 2 * SIZE)]:
        scale = settings["scale"]
        np.testing.assert_array_equal(
            compute_result(ctensor.ones(size)), scale + 1 if scale > 0 else -np.arange(1, size + 1)
        )
    assert capsys.readouterr().out.split() == ["2.0", "3.0", "-1.0"]


@pytest.mark.parametrize(
    "fail",
    [
        lambda y: y + ctensor.ones(3),
        lambda y: 1 // (y - y).long(),
        lambda y: y[(y + SIZE).long()],
        lambda y: y.long().add_(y),
        lambda y: (matrix := y.to(ctensor.float8_e4m3fn)[:512, None]) @ matrix.T,
        lambda y: y.new_empty(1 << 58),
        lambda y: y.new_ones(1 << 58),
    ],
)
def test_error_is_raised_by_the_line_that_causes_it(fail):
    escaped = []

    @ctensor.compile
    def compute_result(x):
        escaped.append(x + 1)
        fail(escaped[0])
        pytest.fail("the error was deferred")

    with pytest.raises((RuntimeError, IndexError, MemoryError)) as error:
        compute_result(ctensor.ones(SIZE))
    assert "fail(escaped[0])" in [frame.line for frame in traceback.extract_tb(error.tb)]
    assert not is_fused(compute_chain) and (escaped[0] == 2).all()


def test_result_that_cannot_be_allocated_raises_once_and_is_released():
    column = ctensor.ones(1).expand(1 << 29, 1)
    compute_outer_sum = ctensor.compile(lambda: column + column.T)
    with pytest.raises((RuntimeError, MemoryError)) as error:
        compute_outer_sum()
    assert is_fused(ctensor.compile(compute_chain)) and error.match("memory|allocate")


def test_list_backends_returns_names_that_compile_accepts():
    assert ctensor.compiler.list_backends() == ["cudagraphs", "inductor"]
    assert ctensor.compiler.list_backends(exclude_tags=()) == ["aot_eager", "cudagraphs", "eager", "inductor"]
    assert all(is_fused(ctensor.compile(compute_chain, backend=name)) for name in ctensor.compiler.list_backends(None))
