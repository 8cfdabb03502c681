"""The training examples, as written and with PyTorch substituted for ctensor."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

from ctensor.utils.data import DataLoader

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples"
TEXT = "Größe zählt nicht: the quick brown fox jumps over the lazy dog. " * 20


class TorchBatchLoader(DataLoader):
    """Feeds the PyTorch model of an example whose dataset, sampler and loader state exist only in ctensor."""

    def __iter__(self):
        return (torch.tensor(batch.tolist()) for batch in super().__iter__())


def create_train_function(example, library):
    namespace = {"__name__": example}
    source = (EXAMPLE_DIRECTORY / f"{example}.py").read_text().replace("ctensor", library)
    exec(source.replace("torch.utils.data import BlockShuffle", "ctensor.utils.data import BlockShuffle"), namespace)
    if example == "digits":
        return namespace["train"]
    namespace["TOKENS_PER_SHARD"] = 500
    if library == "torch":
        namespace["DataLoader"] = TorchBatchLoader
    settings = namespace["Settings"](batch_size=4, context_length=16, width=16, head_count=2, layer_count=2)
    return lambda output_directory, epoch_count: namespace["train"](TEXT, output_directory, 10 * epoch_count, settings)


@pytest.mark.parametrize("example", ["digits", "transformer"])
def test_example_losses_match_and_checkpoints_resume_across_libraries(example, tmp_path_factory):
    train_ctensor, train_torch = (create_train_function(example, library) for library in ("ctensor", "torch"))
    expected = train_torch(tmp_path_factory.mktemp("uninterrupted"), 3)
    assert expected[-1] < expected[0] - 0.1
    for train_first, train_second in [
        (train_ctensor, train_ctensor),
        (train_ctensor, train_torch),
        (train_torch, train_ctensor),
    ]:
        output_directory = tmp_path_factory.mktemp("resumed")
        initial_losses = train_first(output_directory, 1)
        actual = train_second(output_directory, 3)
        assert actual[: len(initial_losses)] == initial_losses
        assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("command", ["digits.py --epochs 1", "transformer.py text.txt --steps 1"])
def test_example_command_saves_plot(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(TEXT, "utf-8")
    monkeypatch.setattr(sys, "argv", [*command.split(), "--device", "cpu"])
    runpy.run_path(str(EXAMPLE_DIRECTORY / sys.argv[0]), run_name="__main__")
    assert [path.read_bytes()[1:4] for path in tmp_path.glob("*-run/loss.png")] == [b"PNG"]
