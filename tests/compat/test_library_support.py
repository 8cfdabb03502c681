"""The parts of PyTorch that other libraries build on: pytrees, custom operators, overrides, hub and `_foreach_*`."""

import collections
import hashlib
import importlib
import io

import numpy as np
import pytest
import torch

import ctensor
from ctensor._compat import table
from tests.support.reference import assert_both_raise, assert_matches_torch, make_random_array

Point = collections.namedtuple("Point", "x y")
TREE = {
    "b": [1, (2, None), Point(3, "four")],
    "a": collections.OrderedDict(z=collections.deque([5], 3), y=collections.defaultdict(list, k=6.0)),
}


def test_pytree_functions_match_pytorch():
    def compute_results(library):
        pytree = importlib.import_module(f"{library.__name__}.utils._pytree")
        leaves, spec = pytree.tree_flatten(TREE)
        return repr([
            leaves, spec.num_leaves, pytree.tree_unflatten(leaves[::-1], spec), spec == pytree.tree_structure(TREE),
            pytree.tree_leaves(TREE, lambda node: isinstance(node, tuple)), pytree.tree_map_only(int, str, TREE),
            pytree.tree_map(lambda *pair: pair, {"a": 1, "b": [2]}, {"b": [[3]], "a": 4}),
        ])  # fmt: skip

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("expression", ["tree_map(max, [1], [1, 2])", "tree_structure([1]).unflatten([])"])
def test_pytree_functions_reject_another_structure(expression):
    assert_both_raise(
        lambda library: eval(expression, vars(importlib.import_module(f"{library.__name__}.utils._pytree")))
    )


def test_custom_op_matches_pytorch():
    def compute_results(library, x):
        def scale_sine(x, factor=2.0):
            return library.from_numpy(np.sin(x.detach().numpy()) * factor)

        def save_inputs(ctx, inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.factor = inputs[1]

        def scale_sine_backward(ctx, grad):
            return grad * ctx.factor * ctx.saved_tensors[0].cos() * ctx.needs_input_grad[0], None

        schema = "(Tensor x, float factor=2.0) -> Tensor"
        operator = library.library.custom_op("tests::scale_sine", scale_sine, mutates_args=(), schema=schema)
        with pytest.raises(RuntimeError, match="register_autograd"):
            operator(x.requires_grad_()).sum().backward()
        operator.register_fake(lambda x, factor=2.0: library.empty_like(x))
        library.library.register_autograd("tests::scale_sine", scale_sine_backward, setup_context=save_inputs)
        result = library.ops.tests.scale_sine(x) + library.ops.tests.scale_sine.default(x, factor=3.0)
        return result, library.autograd.grad(result.sum(), x), operator(x.detach().to("meta")).is_meta

    assert_matches_torch(compute_results, make_random_array(np.random.default_rng(0), 4))


def test_operator_without_a_kernel_raises():
    ctensor.library.register_fake("tests::compiled", lambda x: x)
    with pytest.raises(NotImplementedError, match="tests::compiled has no cpu kernel"):
        ctensor.ops.tests.compiled(ctensor.ones(1))


def test_python_function_dispatches_to_torch_function():
    def compute_results(library):
        class Tagged(library.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return func.__name__, len(args), sorted(kwargs)

        tagged, overrides = library.ones(1).as_subclass(Tagged), library.overrides
        values = [tagged, library.ones(1), library.nn.Parameter(library.ones(1)), 1]
        return (
            list(map(overrides.has_torch_function_unary, values)),
            list(map(overrides.is_tensor_like, values)),
            overrides.handle_torch_function(compute_results, values, 1, 2, key=3),
        )

    assert_matches_torch(compute_results)


@pytest.mark.parametrize(
    "expression",
    [
        "add(x, y, alpha=2)", "mul_(x, [2, 3])", "div(x, y[0][0])", "maximum_(x, 0.1)", "minimum(x, y)", "pow(2, x)",
        "addcdiv_(x, y, y, [1, 2])", "addcmul(x, y, y, value=3)", "lerp_(x, y, 0.3)", "norm(x, ord=1)", "zero_(x)",
        "addcmul_(x, y, y, y[0][:2])",
    ],
)  # fmt: skip
def test_foreach_function_matches_pytorch(expression):
    def compute_results(library, *tensors):
        name, x = expression.partition("(")[0], list(tensors[:2])
        function = getattr(torch, f"_foreach_{name}") if library is torch else table.NAMES[f"torch._foreach_{name}"]()
        return eval(expression, {name: function, "x": x, "y": list(tensors[2:])}), x

    rng = np.random.default_rng(0)
    assert_matches_torch(compute_results, *(make_random_array(rng, shape) for shape in [3, (2, 2)] * 2))


def test_hub_verifies_and_caches_a_download(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    torch.save({"weight": torch.arange(3)}, buffer := io.BytesIO())
    valid_path = tmp_path / f"model-{hashlib.sha256(buffer.getvalue()).hexdigest()[:8]}.pth"
    for path in (valid_path, invalid_path := tmp_path / "model-00000000.pth"):
        path.write_bytes(buffer.getvalue())
    with pytest.raises(RuntimeError, match="invalid hash value"):
        ctensor.hub.load_state_dict_from_url(invalid_path.as_uri(), check_hash=True)
    for _ in range(2):
        assert ctensor.hub.load_state_dict_from_url(valid_path.as_uri(), check_hash=True)["weight"].tolist() == [
            0,
            1,
            2,
        ]
        valid_path.unlink(missing_ok=True)
    assert [path.name for path in (tmp_path / "hub" / "checkpoints").iterdir()] == [valid_path.name]


def test_determinism_settings_match_pytorch():
    def list_settings(library):
        settings = []
        for debug_mode in ("warn", 2, "default"):
            library.set_deterministic_debug_mode(debug_mode)
            settings += [library.are_deterministic_algorithms_enabled(), library.get_deterministic_debug_mode()]
        return settings

    assert_matches_torch(list_settings)


def test_slice_of_a_mapped_storage_shares_its_memory(tmp_path):
    np.arange(8, dtype=np.int32).tofile(path := tmp_path / "values.bin")
    storage = ctensor.UntypedStorage.from_file(path, shared=False, nbytes=32)
    part = ctensor.asarray(storage[8:24], dtype=ctensor.uint8).view(ctensor.int32).neg_()
    assert ctensor.asarray(storage, dtype=ctensor.int32).tolist() == [0, 1, -2, -3, -4, -5, 6, 7]
    assert (part.untyped_storage().nbytes(), storage[40:].nbytes()) == (16, 0)
    del storage
    assert part.tolist() == [-2, -3, -4, -5] and np.fromfile(path, np.int32).tolist() == list(range(8))


def test_misaligned_slice_of_a_storage_can_be_viewed():
    storage = (
        ctensor.frombuffer(bytearray(3) + np.float32([1, 2]).tobytes(), dtype=ctensor.uint8).clone().untyped_storage()
    )
    assert ctensor.asarray(storage[3:], dtype=ctensor.uint8).view(ctensor.float32).tolist() == [1, 2]


def test_fp32_precision_of_all_backends_sets_that_of_matmul(monkeypatch):
    monkeypatch.setattr(ctensor.backends, "fp32_precision", "tf32")
    assert ctensor.backends.cuda.matmul.allow_tf32
