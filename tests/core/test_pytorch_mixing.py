"""Calls that mix the objects of PyTorch and ctensor."""

import operator

import pytest
import torch

import ctensor
from tests.support.numpy_calls import split_calls

pytestmark = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")

# `library` creates `native`; `foreign` and `foreign_index` are of the other library.
MIXED_CALLS = split_calls("""
    native + foreign; native - foreign; native * foreign; native / foreign; native // foreign; native ** foreign
    native @ foreign; native % foreign; native == foreign; native != foreign; native < foreign
    operator.iadd(native, foreign); index & foreign_index; native * foreign[0, 0]; library.relu(foreign)
    library.add(native, foreign); library.add(native, other=foreign); library.exp(native, out=foreign)
    library.matmul(foreign, native); library.sum(foreign, dim=0); library.where(native > 0, native, foreign)
    library.equal(native, foreign); library.zeros_like(foreign); library.einsum('ij,jk', native, foreign)
    library.allclose(native, foreign); library.linalg.inv(foreign); library.linalg.solve(native, foreign)
    library.fft.fft(foreign); library.special.erf(foreign); library.norm(foreign); library.unique(foreign)
    library.split(foreign, 1); library.clamp(native, max=foreign); library.cat([native, foreign])
    library.cat([foreign, foreign]); library.stack((foreign, native))
    library.meshgrid(foreign[0], native[0], indexing='ij'); native.add(foreign); native.mul_(foreign)
    native.copy_(foreign); native.to(foreign); native.type_as(foreign); native.view_as(foreign)
    native.index_select(0, foreign_index); native.masked_fill(foreign > 0, 1)
    native.index_put_((foreign_index,), native + 1); native[foreign_index]; native[foreign_index[:1]]
    native[:, foreign_index]; native[foreign > 0]; native[[foreign_index, index]]
    operator.setitem(native, 0, foreign[0]); operator.setitem(native, foreign_index, 1)
    operator.setitem(native, index, foreign); library.nn.functional.softmax(foreign, 0)
    library.nn.functional.cross_entropy(native, foreign_index); library.nn.functional.mse_loss(native, foreign)
    library.nn.functional.dropout(foreign); library.nn.Linear(2, 2)(foreign); library.nn.ReLU()(foreign)
    library.nn.LayerNorm(2)(foreign); library.nn.Embedding(2, 2)(foreign_index); library.nn.BatchNorm1d(2)(foreign)
    library.nn.MSELoss()(native, foreign); library.nn.Sequential(library.nn.Linear(2, 2))(foreign)
    library.nn.Softmax(0)(foreign); library.nn.GELU()(foreign)
""")
# With the libraries swapped, PyTorch rejects these itself, with its own message.
CTENSOR_CALLS = split_calls("""
    ctensor.zeros(2, dtype=torch.float32); ctensor.tensor([1], dtype=torch.int64); native.to(torch.float64)
    native.to(torch.device('cpu')); ctensor.ones(2, device=torch.device('cpu'))
    ctensor.rand(2, generator=torch.Generator()); native.contiguous(memory_format=torch.contiguous_format)
    ctensor.nn.Linear(2, 2, dtype=torch.float32); setattr(native, 'grad', foreign); setattr(native, 'data', foreign)
    ctensor.nn.Parameter(foreign); ctensor.optim.SGD([foreign], lr=1); ctensor.nn.Sequential(torch.nn.ReLU())
    ctensor.nn.Linear(2, 2).load_state_dict(torch.nn.Linear(2, 2).state_dict())
    setattr(ctensor.nn.Module(), 'layer', torch.nn.ReLU()); setattr(ctensor.nn.Linear(2, 2), 'bias', foreign)
    ctensor.nn.Tanh()(foreign); ctensor.nn.Sigmoid()(foreign); ctensor.nn.Flatten()(foreign)
    ctensor.autograd.backward(foreign); native.requires_grad_().backward(foreign)
    ctensor.autograd.grad(native, foreign); ctensor.autograd.grad(foreign.sum(), native.requires_grad_())
    ctensor.autograd.backward(native, inputs=[foreign])
    ctensor.autograd.grad(native.requires_grad_(), native, [foreign]); ctensor.autograd.gradcheck(abs, foreign)
    ctensor.autograd.functional.jacobian(abs, foreign); ctensor.testing.assert_close(native, foreign)
    ctensor.testing.assert_close({'a': foreign}, {'a': native}); ctensor.nn.init.trunc_normal_(foreign)
    ctensor.optim.lr_scheduler.StepLR(torch.optim.SGD([foreign], lr=1), 1)
""")
MESSAGE_PATTERN = r"(?s)(?=.*ctensor)(?=.*PyTorch)(?=.*Use one library)"


class Subclass(ctensor.Tensor):
    pass


def evaluate_call(call, library, other_library):
    namespace = {"ctensor": ctensor, "torch": torch, "operator": operator, "library": library}
    namespace |= {"native": library.eye(2), "index": library.tensor([1, 0])}
    namespace |= {"foreign": other_library.eye(2), "foreign_index": other_library.tensor([1, 0])}
    return eval(call, namespace)


@pytest.mark.parametrize("library, other_library", [(ctensor, torch), (torch, ctensor)], ids=["ctensor", "torch"])
@pytest.mark.parametrize("call", MIXED_CALLS)
def test_mixed_call_raises_error_naming_both_libraries(call, library, other_library):
    evaluate_call(call, library, library)
    with pytest.raises(TypeError, match=MESSAGE_PATTERN):
        evaluate_call(call, library, other_library)


@pytest.mark.parametrize("call", CTENSOR_CALLS)
def test_ctensor_rejects_pytorch_objects(call):
    with pytest.raises(TypeError, match=MESSAGE_PATTERN):
        evaluate_call(call, ctensor, torch)


@pytest.mark.parametrize("convert", [ctensor.nn.Parameter, ctensor.Tensor.to_sparse, lambda x: x.as_subclass(Subclass)])
@pytest.mark.parametrize("call", ["torch.relu(x)", "torch.nn.functional.mse_loss(y, x)", "x + y", "y + x", "x.add(y)"])
def test_mixed_call_with_subclass_raises_error_naming_both_libraries(call, convert):
    with pytest.raises(TypeError, match=MESSAGE_PATTERN):
        eval(call, {"torch": torch, "x": convert(ctensor.eye(2)), "y": torch.eye(2)})
    assert type(ctensor.eye(2).as_subclass(Subclass) + 1) is Subclass


@pytest.mark.parametrize("library, other_library", [(ctensor, torch), (torch, ctensor)], ids=["ctensor", "torch"])
@pytest.mark.parametrize("name", ["from_dlpack", "as_tensor", "tensor"])
def test_conversion_accepts_tensor_of_other_library(name, library, other_library):
    result = getattr(library, name)(other_library.tensor([[1.5, 2], [3, 4]], dtype=other_library.float64).T)
    assert (type(result), result.dtype, result.tolist()) == (library.Tensor, library.float64, [[1.5, 3], [2, 4]])


def test_conversion_reports_its_own_error():
    with pytest.raises(RuntimeError, match="requires grad"):
        ctensor.as_tensor(torch.ones(2, requires_grad=True))
