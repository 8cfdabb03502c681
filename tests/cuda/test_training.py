"""Training on a GPU matches training on the CPU."""

import copy

import numpy as np
import pytest

import ctensor as torch
import ctensor.nn.functional as F
from ctensor import nn
from tests.cuda import mock_driver
from tests.cuda.support import requires_mock_driver


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(7, 8, padding_idx=0), nn.LayerNorm(8)
        self.feed_forward = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 7))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, tokens):
        x = self.norm(self.embedding(tokens))
        return self.feed_forward(x + F.scaled_dot_product_attention(x, x, x, is_causal=True))


def run_training_step(model, optimizer, tokens):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=0)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    return loss.item()


def test_training_resumed_on_gpu_matches_cpu():
    model, tokens = Model(), torch.randint(7, (3, 6))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    run_training_step(model, optimizer, tokens)
    gpu_model = copy.deepcopy(model).to("cuda")
    gpu_optimizer = torch.optim.AdamW(gpu_model.parameters())
    gpu_optimizer.load_state_dict(optimizer.state_dict())
    for _ in range(2):
        assert run_training_step(gpu_model, gpu_optimizer, tokens.cuda()) == pytest.approx(
            run_training_step(model, optimizer, tokens), rel=1e-5
        )
    assert all(tensor.is_cuda for tensor in gpu_model.state_dict().values())
    for actual, expected in zip(gpu_model.cpu().parameters(), model.parameters(), strict=True):
        np.testing.assert_allclose(actual.detach(), expected.detach(), atol=1e-5)


def test_dropout_applies_same_mask_to_gradient():
    x = torch.ones(2000, device="cuda", requires_grad=True)
    y = F.dropout(x, 0.75)
    y.sum().backward()
    assert y.tolist() == x.grad.tolist()
    assert set(y.tolist()) == {0, 4} and y.tolist().count(4) == pytest.approx(500, abs=100)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(3000, 8), nn.Embedding(6, 8)
        self.norm, self.qkv, self.projection = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)
        self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8), nn.Dropout(0.1))
        self.head = nn.Linear(8, 7, bias=False)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.size(1), device=tokens.device))
        query, key, value = (
            projection.unflatten(-1, (2, -1)).transpose(1, 2) for projection in self.qkv(self.norm(x)).chunk(3, -1)
        )
        attention_output = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.projection(attention_output.transpose(1, 2).flatten(2))
        return self.head(x + self.mlp(x))


@requires_mock_driver
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
def test_transformer_training_step_makes_no_read_to_host(precision):
    model = Transformer().to("cuda", torch.bfloat16 if precision == "bfloat16" else torch.float32)
    optimizer, tokens = torch.optim.AdamW(model.parameters(), 0.01, fused=True), torch.randint(7, (2, 7)).cuda()
    initial_weight = model.tokens.weight.detach().cpu()
    sync_count = mock_driver.get_host_sync_count()
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "autocast"):
            loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert mock_driver.get_host_sync_count() == sync_count
    assert 0 < loss.item() < 10
    assert not torch.equal(model.tokens.weight.detach().cpu()[:7], initial_weight[:7])
