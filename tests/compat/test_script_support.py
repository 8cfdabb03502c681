"""The wrappers, settings and queries that ordinary training scripts use."""

import contextlib
import io
import pkgutil

import numpy as np
import pytest
import torch

import ctensor
from ctensor._compat import table
from tests.support.reference import assert_both_raise, assert_matches_torch, make_random_array

VALUES = make_random_array(np.random.default_rng(0), (3, 4))
MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 1, 1]], bool)


def test_variable_is_a_leaf_that_shares_memory():
    def compute_results(library, x):
        Variable = library.autograd.Variable
        leaf, constant = Variable(x, requires_grad=True), Variable(x.clone().requires_grad_() * 2)
        leaf.square().sum().backward()
        is_shared, is_variable = leaf.data_ptr() == x.data_ptr(), [isinstance(item, Variable) for item in (x, 1)]
        return leaf.grad, x.requires_grad, constant.requires_grad, is_shared, is_variable, Variable()

    assert_matches_torch(compute_results, VALUES)
    assert_both_raise(lambda library: library.autograd.Variable([1.0]))


def test_data_parallel_without_a_gpu_calls_the_module_and_loads_in_pytorch():
    if ctensor.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    x, model = ctensor.tensor(VALUES), ctensor.nn.DataParallel(ctensor.nn.Linear(4, 2), [0, 1])
    model.compile(mode="max-autotune")
    assert list(model.state_dict()) == ["module.weight", "module.bias"] and model.device_ids == []
    assert model(input=x).equal(model.module(x)) and ctensor.nn.parallel.data_parallel(model.module, x).equal(model(x))
    ctensor.save(model, buffer := io.BytesIO())
    loaded_model = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    assert type(loaded_model) is torch.nn.DataParallel
    np.testing.assert_allclose(loaded_model(torch.tensor(VALUES)).detach(), model(x).detach(), 1e-5)
    torch.save(loaded_model, buffer := io.BytesIO())
    assert ctensor.load(io.BytesIO(buffer.getvalue()), weights_only=False)(x).equal(model(x))


def test_stack_dataset_matches_pytorch():
    def load_batches(library, x):
        data = library.utils.data
        datasets = data.StackDataset(x, range(3)), data.StackDataset(row=x, pair=data.TensorDataset(x, -x))
        return repr([(len(dataset), dataset[1], list(data.DataLoader(dataset, 2))) for dataset in datasets])

    assert_matches_torch(load_batches, VALUES)


@pytest.mark.parametrize("args, kwargs", [((), {}), (([1], [1, 2]), {}), (([1],), {"other": [1]})])
def test_stack_dataset_rejects_inconsistent_datasets(args, kwargs):
    assert_both_raise(lambda library: library.utils.data.StackDataset(*args, **kwargs))


def test_swap_tensors_exchanges_contents_classes_and_attributes():
    def swap_contents(library, x):
        first, second = library.nn.Parameter(x), library.arange(5)
        first.grad, first.label = x * 2, "first"
        library.utils.swap_tensors(first, second)
        return [
            (tensor.detach(), type(tensor).__name__, tensor.requires_grad, tensor.grad, vars(tensor))
            for tensor in (first, second)
        ]

    assert_matches_torch(swap_contents, VALUES)
    with pytest.raises(RuntimeError, match="t2 must be a dense leaf"):
        ctensor.utils.swap_tensors(ctensor.ones(1), ctensor.ones(1, requires_grad=True) * 2)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_backend_flags_are_restored_after_an_error():
    def read_flags(library):
        cuda, cudnn = library.backends.cuda, library.backends.cudnn
        with contextlib.suppress(KeyError), cudnn.flags(benchmark=True), cuda.sdp_kernel(enable_flash=False):
            inner_flags = cudnn.benchmark, cuda.flash_sdp_enabled(), cuda.math_sdp_enabled()
            raise KeyError
        return inner_flags, cudnn.benchmark, cuda.flash_sdp_enabled()

    assert_matches_torch(read_flags)


def test_cpu_queries_match_pytorch():
    for name in ("is_available", "is_initialized", "device_count", "current_device", "synchronize"):
        assert getattr(ctensor.cpu, name)() == getattr(torch.cpu, name)()
    names = {"avx512": "AVX512", "avx2": "AVX2", "baseline": "DEFAULT"}
    assert ctensor.backends.cpu.get_cpu_capability() == names[ctensor.cpu.instruction_set()]
    assert ctensor.set_flush_denormal(True) is False and ctensor.tensor(1e-40) * 2 > 0
    with pytest.raises(RuntimeError, match="positive"):
        ctensor.set_num_interop_threads(0)


@pytest.mark.parametrize("mask", [None, MASK, MASK[0]])
@pytest.mark.parametrize("name", ctensor.masked.__all__)
def test_masked_function_ignores_unselected_elements(name, mask):
    def compute_results(library, x):
        options = {} if mask is None else {"mask": library.tensor(mask)}
        result = getattr(library.masked, name)(x.requires_grad_(), 1, **options)
        if "softmax" in name:
            return result
        total = getattr(library.masked, name)(x, (0, 1), keepdim=True, **options)
        return result, total, library.autograd.grad(result.square().sum(), x)

    assert_matches_torch(compute_results, VALUES)


@pytest.mark.parametrize("name", ["_softmax_backward_data", "_log_softmax_backward_data"])
def test_softmax_gradient_function_matches_pytorch(name):
    def compute_gradient(library, x):
        function = table.NAMES[f"torch.{name}"]() if library is ctensor else pkgutil.resolve_name(f"torch:{name}")
        return function(x.flip(0), x.log_softmax(1) if "log" in name else x.softmax(1), 1, x.dtype)

    assert_matches_torch(compute_gradient, VALUES)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_legacy_sparse_constructor_matches_pytorch():
    def compute_results(library, x):
        cls = table.NAMES["torch.sparse.FloatTensor"]() if library is ctensor else torch.sparse.FloatTensor
        matrix = cls(library.tensor([[0, 1], [2, 0]]), x[0, :2], library.Size([2, 3]))
        return matrix.mm(x), cls(2, 3).to_dense(), isinstance(matrix, cls), isinstance(matrix, library.FloatTensor)

    assert_matches_torch(compute_results, VALUES)


def test_star_import_keeps_the_built_in_range():
    exec("from ctensor import *", namespace := {})
    assert "range" not in namespace and ctensor.range(1, 2).tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "expression",
    [
        "x.add_(-0.5, y)", "x.sub(y[0, 0], y)", "library.add(x, 2, y, out=x)", "x.addcmul_(0.1, y, y)",
        "library.addcdiv(x, -2, x, y)", "x.addmm_(1, -2, y, y)", "x.addmm(3, y, y)", "library.addmm(2, x, 3, y, y)",
        "library.addmv(2, x[0], y, y[0])",
    ],
)  # fmt: skip
def test_deprecated_positional_factors_match_pytorch(expression):
    assert_matches_torch(lambda library, x, y: eval(expression), VALUES[:, :3], VALUES[:, 1:])
