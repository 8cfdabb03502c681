"""Time a training step of the transformer example beside PyTorch, and measure its peak memory (on Linux).

Each run has a fresh process, and the libraries alternate. Memory is the growth of the resident set from
just before the model is created, so it excludes the cost of importing a library.
"""

import argparse
import importlib
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from memory import MEBIBYTE, read_peak_bytes, reset_peak_bytes

EXAMPLE_PATH = Path(__file__).parent.parent / "examples" / "transformer.py"
VOCABULARY_SIZE = 96


def measure_training(name: str, step_count: int) -> tuple[float, float, float]:
    """Return the minimum step time in seconds, the memory growth in megabytes, and the last loss."""
    library = importlib.import_module(name)
    example: dict[str, Any] = {"__name__": "example"}
    source = re.sub(r"from ctensor.utils.data .*", "", EXAMPLE_PATH.read_text())
    example |= dict.fromkeys(["BlockShuffleSampler", "DataLoader"])  # only the model and the step are measured
    exec(source.replace("ctensor", name), example)
    library.manual_seed(0)
    tokens, settings = library.randint(VOCABULARY_SIZE, (100_000,)), example["Settings"]()

    def make_step_function(settings: Any) -> Any:
        model = example["Transformer"](VOCABULARY_SIZE, settings)
        optimizer = library.optim.AdamW(model.parameters())
        windows = tokens.unfold(0, settings.context_length + 1, 1)
        return lambda: example["train_step"](
            model, optimizer, windows[library.randint(len(windows), (settings.batch_size,))]
        )

    make_step_function(
        settings._replace(batch_size=1, context_length=4, width=8, layer_count=1)
    )()  # imports the lazily loaded modules
    initial_bytes, step, times = reset_peak_bytes(), make_step_function(settings), []
    for _ in range(step_count):
        start = time.perf_counter()
        loss = step()
        times.append(time.perf_counter() - start)
    return min(times), (read_peak_bytes() - initial_bytes) / MEBIBYTE, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    runs: dict[str, list[tuple[float, float, float]]] = {"torch": [], "ctensor": []}
    for _ in range(options.rounds):
        for name, results in runs.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
                results.append(worker.submit(measure_training, name, options.steps).result())
    minima = {name: [min(column) for column in zip(*results, strict=True)] for name, results in runs.items()}
    print(f"{'':10}{'step, ms':>10}{'peak, MB':>10}{'last loss':>11}")
    for name, (seconds, memory, loss) in minima.items():
        print(f"{name:10}{seconds * 1e3:10.1f}{memory:10.1f}{loss:11.4f}")
    (torch_seconds, torch_memory, _), (ctensor_seconds, ctensor_memory, _) = minima.values()
    print(f"{torch_seconds / ctensor_seconds:.2f}x as fast, in {ctensor_memory / torch_memory:.2f}x the memory")


if __name__ == "__main__":
    main()
