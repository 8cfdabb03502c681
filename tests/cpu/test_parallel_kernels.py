"""One call of each parallel kernel that is large enough for the thread pool. ThreadSanitizer runs these too."""

import numpy as np
import pytest

import ctensor
import ctensor.nn.functional as F
from ctensor import fft, linalg, nn
from ctensor.utils.data import DataLoader, RaggedDataset

SIZE = 384  # of the square input
INDICES = ctensor.tensor(np.random.default_rng(0).integers(0, SIZE, (SIZE, SIZE)))


def view_images(x, channel_count=32):
    return x.view(-1, channel_count, 24, 24)


def take_values(x, *shape):
    return x.flatten()[: np.prod(shape)].view(shape)


def make_positive_definite(x, *shape):
    matrices = take_values(x, *shape)
    return matrices + matrices.mT + 4 * shape[-1] * ctensor.eye(shape[-1])


def run_recurrent_layer(x, batch_size):
    return nn.LSTM(32, 128, bidirectional=True)(take_values(x, 4, batch_size, 32))[0]


def run_attention(x, head_count, query_count):
    keys = take_values(x, 1, head_count, 512 // head_count, 32)
    return F.scaled_dot_product_attention(take_values(x, 1, head_count, query_count, 32), keys, keys * 2)


def load_ragged_batch(x):
    dataset = RaggedDataset(x.detach().flatten(), INDICES[0].cumsum(0))
    return next(iter(DataLoader(dataset, SIZE, shuffle=True)))[0]


OPERATIONS = {
    "inv": lambda x: linalg.inv(make_positive_definite(x, 200, 200)),
    "cholesky": lambda x: linalg.cholesky(make_positive_definite(x, 200, 200)),
    "qr": lambda x: linalg.qr(x.detach()[:300, :150]).Q,
    "eigh": lambda x: linalg.eigh(make_positive_definite(x.detach(), 160, 160)).eigenvectors,
    "svd": lambda x: linalg.svd(x.detach()[:200, :130]).U,
    "batched solve": lambda x: linalg.solve(make_positive_definite(x, 600, 6, 6), take_values(x, 600, 6, 2)),
    "batched svd": lambda x: linalg.svdvals(take_values(x, 200, 6, 5)),
    "batched eigvals": lambda x: linalg.eigvals(take_values(x.detach(), 40, 16, 16)).abs(),
    "fft2": lambda x: fft.irfft2(fft.rfft2(x)),
    "long fft": lambda x: fft.fft(x.flatten()).real,
    "Bluestein fft": lambda x: fft.rfft(x[:100, :211]).real,
    "fused chain": ctensor.compile(lambda x: (x * 2 + x.T).tanh() * x[0]),
    "fused reduction": ctensor.compile(lambda x: (x - x[0]).square().sum(0) + (x * 3).exp().mean()),
    "matmul epilogue": ctensor.compile(lambda x: (x[:, :32] @ x[:32] + x).relu()),
    "convolution epilogue": ctensor.compile(lambda x: F.conv2d(view_images(x, 4), take_values(x, 8, 4, 3, 3)).relu()),
    "direct convolution": lambda x: F.conv2d(view_images(x, 4), take_values(x, 8, 4, 5, 5), stride=2),
    "Winograd convolution": lambda x: F.conv2d(view_images(x, 64)[:2], take_values(x, 64, 64, 3, 3), padding=1),
    "pointwise convolution": lambda x: F.conv2d(view_images(x), take_values(x, 32, 32, 1, 1)),
    "transposed convolution": lambda x: F.conv_transpose2d(view_images(x), take_values(x, 32, 2, 3, 3), stride=2),
    "depthwise convolution": lambda x: F.conv2d(view_images(x), take_values(x, 32, 1, 3, 3), groups=32),
    "attention": lambda x: run_attention(x, 8, 64),
    "attention with one head": lambda x: run_attention(x, 1, 128),
    "attention with one query": lambda x: run_attention(x, 1, 1),
    "LSTM": lambda x: run_recurrent_layer(x, 24),
    "LSTM with one sequence": lambda x: run_recurrent_layer(x, 1),
    "layer_norm": lambda x: F.layer_norm(x, [SIZE], x[0], x[1]),
    "batch_norm": lambda x: F.batch_norm(view_images(x), None, None, x[0, :32], x[1, :32], training=True),
    "cross_entropy": lambda x: F.cross_entropy(x, INDICES[0], label_smoothing=0.1),
    "huber_loss": lambda x: F.huber_loss(x, x.T),
    "dropout": F.dropout,
    "embedding": lambda x: F.embedding(INDICES[:2], x),
    "embedding_bag": lambda x: F.embedding_bag(INDICES[:, :4], x),
    "max_pool2d": lambda x: F.max_pool2d(view_images(x), 3, 2),
    "interpolate": lambda x: F.interpolate(view_images(x), (17, 31), mode="bilinear"),
    "grid_sample": lambda x: F.grid_sample(view_images(x), take_values(x, 8, 16, 16, 2), align_corners=False),
    "pad": lambda x: F.pad(view_images(x), (2, 2, 2, 2), "reflect"),
    "unfold": lambda x: F.unfold(view_images(x), 2),
    "cdist": lambda x: ctensor.cdist(x[:100, :32], x[100:200, :32], p=1),
    "sort": lambda x: x.sort().values + x.flatten().sort().values.view_as(x),
    "topk": lambda x: x.topk(5).values + x.flatten().topk(5).values + x.median(),
    "gather": lambda x: x.gather(0, INDICES),
    "masked_select": lambda x: x[x > 0],
    "long cumsum": lambda x: x.flatten().cumsum(0),
    "randn": ctensor.randn_like,
    "sparse matmul": lambda x: (x.detach() * (INDICES < 8)).to_sparse() @ x,
    "ragged batch": load_ragged_batch,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_result_and_gradient_are_bitwise_independent_of_thread_count(name):
    x, results = ctensor.randn(SIZE, SIZE, requires_grad=True), set()
    for thread_count in (1, 3):
        ctensor.set_num_threads(thread_count)
        ctensor.manual_seed(0)
        result = OPERATIONS[name](x)
        grads = ctensor.autograd.grad(result, x, result.detach()) if result.requires_grad else ()
        results.add(b"".join(tensor.detach().numpy().tobytes() for tensor in (result, *grads)))
    assert len(results) == 1
