"""The bag, CTC, margin and distance kernels on the GPU."""

import pytest

import ctensor
import ctensor.nn.functional as F
from tests.support.loss_kernels import check_ctc_loss, check_embedding_bag, check_margin_losses, check_pdist


@pytest.mark.parametrize("mode", ["weighted", "mean", "max"])
@pytest.mark.parametrize("width", [3, 70])
def test_embedding_bag_matches_pytorch(mode, width):
    check_embedding_bag("cuda", mode, width)


@pytest.mark.parametrize(("seed", "max_target_length"), [(0, 3), (1, 40), (2, 0)])
def test_ctc_loss_matches_pytorch(seed, max_target_length):
    check_ctc_loss("cuda", seed, max_target_length)


@pytest.mark.parametrize("class_count", [1, 300])
def test_margin_losses_match_pytorch(class_count):
    check_margin_losses("cuda", class_count)


@pytest.mark.parametrize("shape", [(5, 3), (7, 150)])
def test_pdist_matches_pytorch(shape):
    check_pdist("cuda", shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: F.embedding_bag(index([0, 9]), x, index([0])),
        lambda x, index: F.embedding_bag(index([0, 1]), x, index([0, 7])),
        lambda x, index: F.embedding_bag(index([0, 1]), x, index([0, -5])),
        lambda x, index: F.embedding_bag(index([0, 1]), x, index([1])),
        lambda x, index: F.ctc_loss(x, index([1, 1 << 40]), [4], [2]),
        lambda x, index: F.multilabel_margin_loss(x[0], index([0, 3, -1])),
    ],
)
def test_bad_index_raises_before_a_value_is_read(function):
    x = ctensor.zeros(4, 3, dtype=ctensor.float64, device="cuda", requires_grad=True)
    with pytest.raises(IndexError):
        function(x, lambda values: ctensor.tensor(values, device="cuda")).sum().backward()
        x.grad.tolist()
    assert x.sum().item() == 0
