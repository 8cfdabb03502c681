"""Embeddings whose weight has a sparse gradient."""

import pytest

import ctensor
from tests.support.reference import assert_both_raise, assert_matches_torch

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")


@pytest.mark.parametrize("optimizer", ["SGD(p, 0.1, 0.5)", "SparseAdam(p, 0.1)", "Adagrad(p, 0.1)"])
@pytest.mark.parametrize(
    "layer",
    [
        "Embedding(6, 3, sparse=True)", "Embedding(6, 3, 1, 1.0, sparse=True)", "EmbeddingBag(6, 3, sparse=True)",
        "EmbeddingBag(6, 3, sparse=True, padding_idx=-5)", "EmbeddingBag(6, 3, mode='sum', sparse=True, padding_idx=4)",
    ],
)  # fmt: skip
def test_sparse_embedding_trains_as_in_pytorch(layer, optimizer):
    def compute_results(library):
        library.manual_seed(0)
        module = eval(layer, vars(library.nn))
        instance, results = eval(optimizer, vars(library.optim) | {"p": module.parameters()}), []
        for indices in ([[0, 1], [1, 1], [4, 0]], [[2, 4], [5, 2]]):
            instance.zero_grad()
            arguments = [library.tensor(indices)]
            if "sum" in layer:
                arguments += [None, library.rand(len(indices), 2, requires_grad=True)]
            for _ in range(2):
                module(*arguments).sin().sum().backward()
            results += [module.weight.grad.is_sparse, module.weight.grad.to_dense(), [x.grad for x in arguments[2:]]]
            instance.step()
        return results, module.weight

    assert_matches_torch(compute_results, tolerance=1e-5)


def test_sparse_gradient_shares_no_memory_with_the_incoming_gradient():
    layer, grad = ctensor.nn.Embedding(3, 2, sparse=True), ctensor.ones(2, 2)
    output = layer(indices := ctensor.tensor([0, 2]))
    indices.zero_()
    output.backward(grad)
    layer.weight.grad.mul_(2)
    assert grad.sum() == 4 and layer.weight.grad.to_dense().tolist() == [[2, 2], [0, 0], [2, 2]]


def test_sparse_gradient_of_no_indices_is_empty():
    layer = ctensor.nn.EmbeddingBag(3, 2, sparse=True)
    layer(ctensor.zeros(0, dtype=ctensor.int32), ctensor.zeros(2, dtype=ctensor.int32)).sum().backward()
    assert layer.weight.grad._nnz() == 0


def test_sparse_gradient_rejects_scaling_by_frequency():
    def run_backward(library):
        library.nn.Embedding(3, 2, scale_grad_by_freq=True, sparse=True)(library.tensor([1])).sum().backward()

    assert_both_raise(run_backward, "scale_grad_by_freq")
