"""The stubs match the modules, and type-check a user's program."""

import inspect
import re

import pytest

import ctensor
from tests.support.processes import run_python

PROGRAM = """
from typing import assert_type

import ctensor as torch
import ctensor.nn.functional as F
from ctensor import nn, optim


class Model(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(3, width), nn.ReLU())
        self.scale = nn.Parameter(torch.ones(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.hidden(x) * self.scale).sum(dim=1)


x = torch.randn(8, 3, dtype=torch.float32, generator=torch.Generator().manual_seed(0))
y = 2 * x[:, 0] + torch.linalg.vector_norm(x, dim=1)
model = Model(4).to(torch.device("cpu"))
optimizer = optim.AdamW(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
with torch.no_grad():
    assert_type(torch.cat([x, x]).T.add_(1) @ torch.zeros(16), torch.Tensor)
out = torch.empty(8, 3)
assert_type(F.gelu(x, approximate="tanh", out=out), torch.Tensor)
assert_type(F.softmax(torch.special.ndtr(x, out=out), axis=1), torch.Tensor)
assert_type(F.normalize(torch.special.erfinv(x, out=out), axis=0, out=out), torch.Tensor)
assert_type(torch.linalg.inv(torch.eye(2), out=torch.empty(0)), torch.Tensor)
assert_type(torch.fft.fftshift(torch.fft.fft(torch.linalg.norm(x, axis=1), axis=0), axis=0), torch.Tensor)
assert_type(loss.shape, torch.Size)
torch.save(model.state_dict(), "model.pt")
model.load_state_dict(torch.load("model.pt", map_location="cpu"))
"""
INVALID_CALLS = {
    'x.sum(dim="rows")': "arg-type",
    "x.no_such_method()": "attr-defined",
    "x + [1]": "operator",
    "torch.cat([x, x], dimension=0)": "call-arg",
    "F.gelu(x, axis=1)": "call-arg",
    "F.softmax(x, 1.5)": "arg-type",
    "F.relu(x, out=x)": "call-arg",
    "torch.fft.fft(x, length=4)": "call-arg",
    "nn.Linear(3)": "call-arg",
    'optim.SGD(model.parameters(), lr="fast")': "arg-type",
    "torch.save(x)": "call-arg",
}


@pytest.mark.uninstrumented
def test_stubs_pass_stubtest():
    options = ["--mypy-config-file=pyproject.toml", "--allowlist=tools/stubtest_allowlist.txt", "--concise"]
    result = run_python("-m", "mypy.stubtest", "ctensor", *options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.uninstrumented
def test_mypy_accepts_valid_program_and_rejects_invalid_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(PROGRAM, {})
    path = tmp_path / "program.py"
    path.write_text(PROGRAM + "\n".join(INVALID_CALLS))
    result = run_python("-m", "mypy", path)
    lines = path.read_text().splitlines()
    errors = re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]$", result.stdout, re.M)
    assert {lines[int(line_number) - 1]: code for line_number, code in errors} == INVALID_CALLS, (
        result.stdout + result.stderr
    )


def test_signature_lists_parameters_of_each_variant():
    def list_parameter_names(variant):
        return list(inspect.signature(variant).parameters)

    x = ctensor.ones(1)
    assert list_parameter_names(ctensor.add) == ["input", "other", "alpha", "out"]
    assert list_parameter_names(x.add) == list_parameter_names(x.add_) == ["other", "alpha"]
    assert list_parameter_names(ctensor.cat) == ["tensors", "dim", "out", "axis"]
