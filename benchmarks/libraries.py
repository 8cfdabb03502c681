"""Time pretrained models through transformers and timm, on PyTorch and under `python -m ctensor run`.

The environment needs PyTorch and those libraries. The first run downloads about 750 MB from Hugging Face. Each round
starts a fresh process for each library, and the fastest round counts.
"""

import argparse
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

PROMPT = "Gradient descent is an optimization algorithm that"
SENTENCES = [" ".join([PROMPT] * (1 + index % 4)) for index in range(32)]
NEW_TOKEN_COUNT = 32
MIN_REPEAT_COUNT, MIN_SECONDS = 3, 2.0

Step = Callable[[], Any]


def prepare_generation(model_name: str) -> Step:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(model_name), AutoModelForCausalLM.from_pretrained(model_name)
    options = {"min_new_tokens": NEW_TOKEN_COUNT, "max_new_tokens": NEW_TOKEN_COUNT, "do_sample": False}
    return lambda: model.generate(**tokenizer(PROMPT, return_tensors="pt"), **options)


def prepare_embedding(model_name: str) -> Step:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(model_name), AutoModel.from_pretrained(model_name)
    return lambda: model(**tokenizer(SENTENCES, padding=True, return_tensors="pt")).last_hidden_state.mean(1)


def prepare_classification(model_name: str) -> Step:
    import timm
    from PIL import Image

    model = timm.create_model(model_name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8))
    return lambda: model(transform(image)[None]).softmax(1).topk(5)


CASES = {
    "distilgpt2 generation": (prepare_generation, "distilbert/distilgpt2"),
    "SmolLM2-135M generation": (prepare_generation, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "MiniLM embedding": (prepare_embedding, "sentence-transformers/all-MiniLM-L6-v2"),
    "ResNet-18 classification": (prepare_classification, "resnet18.a1_in1k"),
}


def define_torchvision_schemas() -> None:
    """Define what `import torchvision` lacks under a CPU-only PyTorch, which cannot load PyPI's extension."""
    import torch

    if torch.version.cuda is None and "+cpu" not in importlib.metadata.version("torchvision"):
        for operator in ("nms", "qnms"):
            torch.library.define(f"torchvision::{operator}", "(Tensor dets, Tensor scores, float threshold) -> Tensor")


def run_case(name: str) -> None:
    """Print the clock at the first result, and the seconds of the fastest later step."""
    import torch

    define_torchvision_schemas()
    prepare, model_name = CASES[name]
    run_step, durations = torch.no_grad()(prepare(model_name)), []
    run_step()
    first_result_time = time.monotonic()
    while len(durations) < MIN_REPEAT_COUNT or sum(durations) < MIN_SECONDS:
        start = time.monotonic()
        run_step()
        durations.append(time.monotonic() - start)
    print(json.dumps([first_result_time, min(durations)]))


def measure_case(name: str, launcher: list[str], **variables: str) -> tuple[float, float]:
    """Return the seconds from the start of the process to the first result, and the seconds per step."""
    environment = os.environ | {"USE_HUB_KERNELS": "0", "TRANSFORMERS_VERBOSITY": "error"} | variables
    start = time.monotonic()
    process = subprocess.run([*launcher, __file__, "--case", name], env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    first_result_time, step_seconds = json.loads(process.stdout.splitlines()[-1])
    return first_result_time - start, step_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("-k", default="", metavar="TEXT", help="run the cases whose name contains this")
    parser.add_argument("--case", choices=CASES, help="run one case in this process")
    options = parser.parse_args()
    if options.case:
        run_case(options.case)
        return
    launchers, ratios = [[sys.executable], [sys.executable, "-m", "ctensor", "run"]], []
    print(f"{'torch / ctensor':26} {'first result, s':>24} {'step, ms':>26}")
    for name in (name for name in CASES if options.k in name):
        measure_case(name, launchers[1])  # fills the download cache and the page cache
        times = [
            [measure_case(name, launcher, HF_HUB_OFFLINE="1") for launcher in launchers] for _ in range(options.rounds)
        ]
        (torch_first, torch_step), (first, step) = np.min(times, 0)
        ratios.append((torch_first / first, torch_step / step))
        print(
            f"{name:26} {torch_first:7.2f} / {first:5.2f} {ratios[-1][0]:7.2f}x",
            f"{torch_step * 1e3:9.1f} / {step * 1e3:7.1f} {ratios[-1][1]:6.2f}x",
            flush=True,
        )
    first_mean, step_mean = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':26} {first_mean:23.2f}x {step_mean:26.2f}x")


if __name__ == "__main__":
    main()
