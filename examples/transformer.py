"""Train a small character-level transformer on a text file, and sample from it. Run it again to resume.

It needs tqdm and matplotlib.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import ctensor as torch
import ctensor.nn.functional as F
from ctensor import nn
from ctensor.utils.data import BlockShuffleSampler, DataLoader, open_shards

TOKENS_PER_SHARD = 1 << 20


class Settings(NamedTuple):
    batch_size: int = 16
    context_length: int = 128
    width: int = 128
    head_count: int = 4
    layer_count: int = 4


class Block(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        chunks = self.project(self.norm(x)).chunk(3, -1)
        query, key, value = (chunk.unflatten(-1, (self.head_count, -1)).transpose(1, 2) for chunk in chunks)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Transformer(nn.Module):
    def __init__(self, vocabulary_size: int, settings: Settings) -> None:
        super().__init__()
        self.context_length = settings.context_length
        self.tokens = nn.Embedding(vocabulary_size, settings.width)
        self.positions = nn.Parameter(torch.zeros(settings.context_length, settings.width))
        self.blocks = nn.Sequential(*(Block(settings.width, settings.head_count) for _ in range(settings.layer_count)))
        self.norm = nn.LayerNorm(settings.width)
        self.head = nn.Linear(settings.width, vocabulary_size, bias=False)
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.blocks(self.tokens(tokens) + self.positions[: tokens.size(1)])))

    @torch.no_grad()
    def sample(self, first_token: int, token_count: int) -> list[int]:
        tokens = torch.tensor([[first_token]], device=self.positions.device)
        for _ in range(token_count):
            probabilities = self(tokens[:, -self.context_length :])[:, -1].softmax(-1)
            tokens = torch.cat([tokens, torch.multinomial(probabilities, 1)], 1)
        return tokens[0].tolist()


def write_shards(text: str, output_directory: Path) -> tuple[list[Path], str]:
    """Write each character's index in the alphabet to `.npy` shards. Return their paths and the alphabet."""
    code_points, tokens = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    if len(code_points) > 1 << 16:
        raise SystemExit(f"text must have at most 65536 distinct characters, but got {len(code_points)}")
    paths = []
    for start in range(0, len(tokens), TOKENS_PER_SHARD):
        paths.append(output_directory / f"tokens-{len(paths):05}.npy")
        np.save(paths[-1], tokens[start : start + TOKENS_PER_SHARD].astype(np.uint16))
    return paths, "".join(map(chr, code_points))


def iterate_epochs(loader: DataLoader, sampler: BlockShuffleSampler) -> Iterator[torch.Tensor]:
    while True:
        yield from loader
        sampler.set_epoch(sampler.epoch + 1)


def train_step(model: Transformer, optimizer: torch.optim.Optimizer, windows: torch.Tensor) -> float:
    """Train on a batch of token windows. Return the loss."""
    optimizer.zero_grad()
    loss = F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.item()


def train(text: str, output_directory: Path, steps: int, settings: Settings, device: str = "cpu") -> list[float]:
    """Train until the total step count is `steps`. Return the loss of each step."""
    if len(text) <= settings.context_length:
        raise SystemExit(f"text must have more than {settings.context_length} characters, but got {len(text)}")
    torch.manual_seed(0)
    paths, alphabet = write_shards(text, output_directory)
    dataset = open_shards(paths, window_length=settings.context_length + 1, window_stride=settings.context_length)
    sampler = BlockShuffleSampler(dataset)
    loader = DataLoader(dataset, settings.batch_size, sampler=sampler, device=device)
    model = Transformer(len(alphabet), settings).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: min((t + 1) / 50, math.sqrt(50 / (t + 1))))
    components = {"model": model, "optimizer": optimizer, "schedule": scheduler, "loader": loader}

    losses, checkpoint = [], output_directory / "transformer.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        if saved["alphabet"] != alphabet:
            raise SystemExit(f"{checkpoint} was trained on another text; choose another --output-directory")
        for name, component in components.items():
            component.load_state_dict(saved.get(name, {}))  # without a loader's state, an epoch starts
        losses = saved["losses"]

    batches = iterate_epochs(loader, sampler)
    for _ in (progress_bar := trange(len(losses), steps, unit="step")):
        losses.append(train_step(model, optimizer, next(batches).long()))
        scheduler.step()
        progress_bar.set_postfix(loss=losses[-1], refresh=False)
        if len(losses) % 100 == 0 or len(losses) == steps:
            progress = {"losses": losses, "alphabet": alphabet}
            torch.save({name: component.state_dict() for name, component in components.items()} | progress, checkpoint)

    tokens = model.eval().sample(alphabet.index(text[0]), 2 * settings.context_length)
    print("".join(alphabet[token] for token in tokens))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument(
        "--output-directory", type=Path, default=Path("transformer-run"), help="for tokens, checkpoint and plot"
    )
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    losses = train(options.text.read_text("utf-8"), options.output_directory, options.steps, Settings(), options.device)
    figure = Figure()
    figure.add_subplot(xlabel="step", ylabel="training loss").plot(range(1, len(losses) + 1), losses)
    figure.savefig(options.output_directory / "loss.png")
    print("plot:", options.output_directory / "loss.png")


if __name__ == "__main__":
    main()
