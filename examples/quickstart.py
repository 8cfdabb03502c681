"""Map a dataset file, fit a linear model to its shuffled batches, and share the result with NumPy."""

import tempfile
from pathlib import Path

import numpy as np

import ctensor as torch
from ctensor.utils.data import DataLoader, TensorDataset

ROW_COUNT, FEATURE_COUNT = 200_000, 8
TRUE_WEIGHTS = np.linspace(-2, 2, FEATURE_COUNT, dtype=np.float32)


def write_dataset(path: Path) -> None:
    """Write raw float32 rows: the features, then a noisy linear target."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((ROW_COUNT, FEATURE_COUNT), np.float32)
    targets = features @ TRUE_WEIGHTS + 0.1 * rng.standard_normal(ROW_COUNT, np.float32)
    np.column_stack([features, targets]).tofile(path)


def fit_weights(path: Path) -> torch.Tensor:
    table = torch.from_file(path, shape=(-1, FEATURE_COUNT + 1), readonly=True)  # nothing is read yet
    loader = DataLoader(TensorDataset(table[:, :-1], table[:, -1]), batch_size=500, shuffle=True)
    weights = torch.zeros(FEATURE_COUNT, requires_grad=True)
    for step, (x, y) in enumerate(loader):
        loss = ((x @ weights - y) ** 2).mean()
        loss.backward()
        with torch.no_grad():
            weights -= 0.02 * weights.grad
        weights.grad = None
        if step % 80 == 0:
            print(f"batch {step:3} of {len(loader)}: loss {loss:.4f}")
    return weights.detach()


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.bin")
        write_dataset(path)
        weights = fit_weights(path)
    array = weights.numpy()
    print("fitted:", array.round(2))
    print("true:  ", TRUE_WEIGHTS.round(2))
    print("NumPy shares the tensor's memory:", array.ctypes.data == weights.data_ptr())


if __name__ == "__main__":
    main()
