"""Train a convolutional network on scikit-learn's digits, from a mapped file. Run it again to resume.

It needs scikit-learn, tqdm and matplotlib, and also runs on PyTorch if you change the imports.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import ctensor as torch
from ctensor import nn
from ctensor.utils.data import DataLoader, TensorDataset

IMAGE_SHAPE, PIXEL_COUNT, TEST_COUNT = (1, 8, 8), 64, 300


def map_digits(path: Path) -> tuple[TensorDataset, TensorDataset]:
    """Return the training and test sets. Each row of the file is an image's bytes, then its label."""
    if not path.exists():
        np.column_stack(load_digits(return_X_y=True)).astype(np.uint8).tofile(path)
    table = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8).view(-1, PIXEL_COUNT + 1)
    images, labels = table[:, :-1].unflatten(1, IMAGE_SHAPE), table[:, -1]
    training_set = TensorDataset(images[:-TEST_COUNT], labels[:-TEST_COUNT])
    return training_set, TensorDataset(images[-TEST_COUNT:], labels[-TEST_COUNT:])


def create_model() -> nn.Module:
    def create_block(in_channels: int, out_channels: int) -> nn.Module:
        convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.GELU(), nn.AvgPool2d(2))

    return nn.Sequential(create_block(1, 16), create_block(16, 32), nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, 10))


def train(output_directory: Path, epochs: int, device: str = "cpu") -> list[float]:
    """Train until the total epoch count is `epochs`. Return the mean loss of each epoch."""
    torch.manual_seed(0)
    training_set, test_set = map_digits(output_directory / "digits.bin")
    loader = DataLoader(training_set, batch_size=64, shuffle=True)
    model = create_model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.8)
    components = {"model": model, "optimizer": optimizer, "schedule": scheduler}

    losses, checkpoint = [], output_directory / "network.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        for name, component in components.items():
            component.load_state_dict(saved[name])
        losses = saved["losses"]

    for epoch in (progress_bar := trange(len(losses), epochs, unit="epoch")):
        torch.manual_seed(epoch)  # so a resumed run has the same shuffling and dropout as an uninterrupted one
        loss_sum = 0.0
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images.to(device) / 16), labels.to(device).long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss_sum += loss.item()
        scheduler.step()
        losses.append(loss_sum / len(loader))
        progress_bar.set_postfix(loss=losses[-1], refresh=False)
        torch.save(
            {name: component.state_dict() for name, component in components.items()} | {"losses": losses}, checkpoint
        )

    images, labels = test_set[:]
    with torch.no_grad():
        predictions = model.eval()(images.to(device) / 16).argmax(1).cpu()
    print(f"test accuracy after {len(losses)} epochs: {(predictions == labels).float().mean():.1%}")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output-directory", type=Path, default=Path("digits-run"), help="for the data, checkpoint and plot"
    )
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    losses = train(options.output_directory, options.epochs, options.device)
    figure = Figure()
    figure.add_subplot(xlabel="epoch", ylabel="training loss").semilogy(range(1, len(losses) + 1), losses)
    figure.savefig(options.output_directory / "loss.png")
    print("plot:", options.output_directory / "loss.png")


if __name__ == "__main__":
    main()
