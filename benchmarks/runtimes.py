"""Time float32 inference on ctensor, eager and compiled, beside ONNX Runtime and OpenVINO.

The environment needs PyTorch, transformers, timm, onnx, onnxruntime and openvino. PyTorch exports each model to ONNX,
and gives the expected results. The first run downloads about 140 MB from Hugging Face. Each round starts a fresh
process for each runtime, and the fastest step counts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from libraries import define_torchvision_schemas

MODELS = {"MiniLM": "sentence-transformers/all-MiniLM-L6-v2", "ResNet-18": "resnet18.a1_in1k"}
INPUT_SHAPES = {"MiniLM": [(1, 16), (1, 128), (16, 64)], "ResNet-18": [(1, 3, 224, 224), (8, 3, 224, 224)]}
RUNTIMES = ["eager", "compiled", "onnxruntime", "openvino"]
MIN_REPEAT_COUNT = 5
TOLERANCE = 1e-4  # of the largest expected magnitude

Inputs = dict[str, np.ndarray]
Runner = Callable[[Inputs], np.ndarray]


def create_inputs(model_name: str, shape: tuple[int, ...]) -> Inputs:
    """Return images, or sentences of which all but the first end in up to 25% of padding."""
    generator = np.random.default_rng(0)
    if model_name == "ResNet-18":
        return {"images": generator.standard_normal(shape, np.float32)}
    lengths = np.linspace(shape[1], 0.75 * shape[1], shape[0])
    mask = (np.arange(shape[1]) < lengths[:, None]).astype(np.int64)
    return {"input_ids": generator.integers(1000, 30000, shape) * mask, "attention_mask": mask}


def load_module(model_name: str) -> Any:
    """Return a module of whichever library is `torch`, from the tensors of `create_inputs` to one tensor."""
    import torch

    define_torchvision_schemas()
    if model_name == "ResNet-18":
        import timm

        return timm.create_model(MODELS[model_name], pretrained=True).eval()
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(MODELS[model_name], add_pooling_layer=False)

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    return Encoder().eval()


def export_model(model_name: str, directory: Path) -> None:
    """Write the expected results, and an ONNX model for each shape, since both runtimes are fastest on fixed shapes."""
    import torch

    module = load_module(model_name)
    for index, shape in enumerate(INPUT_SHAPES[model_name]):
        inputs = create_inputs(model_name, shape)
        arguments, path = tuple(map(torch.from_numpy, inputs.values())), directory / f"{model_name}-{index}.onnx"
        with torch.no_grad():
            np.save(path.with_suffix(".npy"), module(*arguments).numpy())
            torch.onnx.export(module, arguments, path, input_names=list(inputs), dynamo=False)


def create_ctensor_runner(model_name: str, is_compiled: bool, thread_count: int) -> Runner:
    import ctensor

    ctensor.install_as_torch()
    ctensor.set_num_threads(thread_count)
    module = ctensor.compile(load_module(model_name)) if is_compiled else load_module(model_name)
    return ctensor.inference_mode()(lambda inputs: module(*map(ctensor.from_numpy, inputs.values())).numpy())


def create_onnxruntime_runner(path: Path, thread_count: int) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def create_openvino_runner(path: Path, thread_count: int) -> Runner:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # disables telemetry
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": thread_count}
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def time_runtime(runtime: str, model_name: str, options: argparse.Namespace) -> list[float]:
    """Return the seconds of the fastest step for each shape, after checking the results of the first and the last."""
    read_clock, best_durations = time.process_time if options.cpu_time else time.perf_counter, []
    for index, shape in enumerate(INPUT_SHAPES[model_name]):
        path, inputs = options.directory / f"{model_name}-{index}.onnx", create_inputs(model_name, shape)
        if runtime == "onnxruntime":
            run_step = create_onnxruntime_runner(path, options.threads)
        elif runtime == "openvino":
            run_step = create_openvino_runner(path, options.threads)
        elif index == 0:
            run_step = create_ctensor_runner(model_name, runtime == "compiled", options.threads)
        expected, results, durations = np.load(path.with_suffix(".npy")), [run_step(inputs).copy()], []
        while len(durations) < MIN_REPEAT_COUNT or sum(durations) < options.seconds:
            start = read_clock()
            result = run_step(inputs)
            durations.append(read_clock() - start)
        for actual in (*results, result):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE * np.abs(expected).max())
        best_durations.append(min(durations))
    return best_durations


def run_process(task: str, model_name: str, directory: Path) -> str:
    """Run the export or one runtime in a new process, and return the last line of its output."""
    command = [sys.executable, *sys.argv, "--task", task, "--model", model_name, "--directory", str(directory)]
    environment = os.environ | {"USE_HUB_KERNELS": "0", "TRANSFORMERS_VERBOSITY": "error"}
    if task != "export":
        environment["HF_HUB_OFFLINE"] = "1"
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout.rstrip().rpartition("\n")[2]


def compare_runtimes(model_name: str, directory: Path, round_count: int) -> None:
    if not (directory / f"{model_name}-{len(INPUT_SHAPES[model_name]) - 1}.onnx").exists():
        run_process("export", model_name, directory)
    rounds = [[json.loads(run_process(name, model_name, directory)) for name in RUNTIMES] for _ in range(round_count)]
    for shape, durations in zip(INPUT_SHAPES[model_name], np.min(rounds, 0).T, strict=True):
        speedup = min(durations[2:]) / min(durations[:2])
        columns = [f"{duration * 1e3:11.2f}" for duration in durations]
        print(f"{model_name:9} {list(shape)!s:16}", *columns, f"{speedup:8.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=1.5, help="the time to spend on one shape in one process")
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for one thread on a busy machine")
    parser.add_argument("--model", choices=MODELS, help="run only this model")
    parser.add_argument("--directory", type=Path, help="an existing directory that keeps the exported models")
    parser.add_argument("--task", choices=["export", *RUNTIMES], help="do this for --model, in this process")
    options = parser.parse_args()
    if options.task == "export":
        export_model(options.model, options.directory)
    elif options.task:
        print(json.dumps(time_runtime(options.task, options.model, options)))
    else:
        print(f"{f'step, ms, threads={options.threads}':26}", *(f"{name:>11}" for name in RUNTIMES), "  speedup")
        with tempfile.TemporaryDirectory() as temporary_directory:
            for model_name in [options.model] if options.model else MODELS:
                compare_runtimes(model_name, options.directory or Path(temporary_directory), options.rounds)


if __name__ == "__main__":
    main()
