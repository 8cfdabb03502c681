"""Run architectures on whichever library is `torch`, each in a forked process, and store a sample of each tensor.

A module `<library>_cases` defines:

- `list_architectures()`, which returns the names.
- `iterate_models(name)`, which yields functions that build the model, in order of preference.
- `iterate_inputs(model)`, which yields functions that return its keyword arguments, in order of preference.
- `generate_tokens(model, inputs)`, optionally.

PyTorch searches for the first model and inputs that work, and ctensor runs that same pair.
"""

import argparse
import gc
import importlib
import importlib.metadata
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import random
import resource
import signal
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

SAMPLE_SIZE = 512
MAX_PARAMETER_COUNT = 40_000_000
MAX_MEMORY_BYTES = 4 << 30
CPU_TIMEOUT_SECONDS = 60


def iterate_tensors(value, path=""):
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from iterate_tensors(item, f"{path}.{key}" if path else str(key))


def sample_tensors(value):
    """Return the dtype and shape, and some elements at fixed random indices, of each tensor in `value`, by path."""
    samples = {}
    for path, tensor in iterate_tensors(value):
        values = (tensor.detach().float() if tensor.dtype == torch.bfloat16 else tensor.detach()).numpy().reshape(-1)
        if values.size > SAMPLE_SIZE:
            values = values[np.random.default_rng(0).integers(values.size, size=SAMPLE_SIZE)]
        values = values.astype(np.result_type(values, np.int8))
        if values.dtype.kind == "f":  # a masked logit would set the scale of the tolerance
            values[np.abs(values) > min(1e30, float(np.finfo(values.dtype).max))] *= np.inf
        samples[path] = (f"{str(tensor.dtype).partition('.')[2]}{list(tensor.shape)}", values)
    return samples


def set_seeds():
    for seed_generator in (random.seed, np.random.seed, torch.manual_seed):
        seed_generator(0)


def create_noise(generator, like, scale):
    """Return uniform noise with the shape and dtype of `like`, and a standard deviation of `scale`."""
    values = (generator.random(like.numel(), np.float32) - 0.5) * (scale * 12**0.5)
    return torch.from_numpy(values).reshape(like.shape).to(like.dtype)


def build_model(create_model, relative_noise=0):
    """Return the model with perturbed parameters, since initial zeros hide whole branches, and its initial samples."""
    set_seeds()
    model = create_model().eval()
    initial_samples = sample_tensors(dict(model.named_parameters()))
    generator = np.random.default_rng(0)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point() and parameter.numel():
                fan_in = parameter.numel() // len(parameter) if parameter.dim() > 1 else 1
                parameter += create_noise(generator, parameter, min(0.05, 0.5 / fan_in**0.5))
        for parameter in model.parameters() if relative_noise else ():
            if parameter.is_floating_point():
                parameter += parameter * create_noise(generator, parameter, relative_noise)
    return model, initial_samples


def run_model(model, inputs):
    model.zero_grad()
    set_seeds()
    outputs = model(**inputs)
    generator = np.random.default_rng(1)
    tensors = [tensor for _, tensor in iterate_tensors([outputs]) if tensor.requires_grad]
    torch.autograd.backward(tensors, [create_noise(generator, tensor, 1) for tensor in tensors])
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    result = {"output": sample_tensors({"result": outputs}), "gradient": sample_tensors(gradients)}
    if not result["output"] or any(np.isnan(values).any() for _, values in result["output"].values()):
        raise ValueError("outputs must contain tensors without NaN")
    return result


def run_generation(cases, model, inputs):
    set_seeds()
    return sample_tensors(cases.generate_tokens(model, inputs))


def describe_error(error):
    message = " ".join(str(error).partition(" The coverage table")[0].split())[:200]
    return {"error": f"{type(error).__name__}: {message}", "traceback": "".join(traceback.format_exception(error))}


def limit_parameter_count():
    """Make the construction of a model with too many parameters raise before it initializes them."""
    parameter_count = 0

    def count_parameter(module, name, parameter):
        nonlocal parameter_count
        parameter_count += parameter.numel()
        if parameter_count > MAX_PARAMETER_COUNT:
            raise MemoryError(f"the model must have at most {MAX_PARAMETER_COUNT} parameters")

    return torch.nn.modules.module.register_module_parameter_registration_hook(count_parameter)


def search_reference(cases, name):
    """Return the result of the first model and inputs that run, with their indices, or else the first error."""
    errors = []
    for model_index, create_model in enumerate(cases.iterate_models(name)):
        try:
            with limit_parameter_count():
                model, initial_samples = build_model(create_model)
        except Exception as error:
            errors.append(error)
            continue
        for input_index, create_inputs in enumerate(cases.iterate_inputs(model)):
            try:
                inputs = create_inputs()
                result = run_model(model, inputs)
            except Exception as error:
                errors.append(error)
                continue
            try:
                generation = run_generation(cases, model, inputs)
            except Exception:  # the model does not generate
                generation = {}
            return result | {"parameter": initial_samples, "generation": generation, "case": (model_index, input_index)}
    raise errors[0]


def repeat_reference(cases, name, reference, relative_noise):
    model_index, input_index = reference["case"]
    create_model = next(itertools.islice(cases.iterate_models(name), model_index, None))
    model, initial_samples = build_model(create_model, relative_noise)
    inputs = next(itertools.islice(cases.iterate_inputs(model), input_index, None))()
    result = run_model(model, inputs)
    generation = run_generation(cases, model, inputs) if reference["generation"] else {}
    return result | {"parameter": initial_samples, "generation": generation}


def save_result(result, path):
    path.with_suffix(".tmp").write_bytes(pickle.dumps(result))
    path.with_suffix(".tmp").replace(path)


def run_architecture(cases, path, options):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT_SECONDS)
    try:
        if options.references:
            reference = pickle.loads((options.references / path.name).read_bytes())
            result = repeat_reference(cases, path.stem, reference, options.relative_noise)
        else:
            result = search_reference(cases, path.stem)
    except Exception as error:
        result = describe_error(error)
    save_result(result, path)


def register_torchvision_schemas():
    """Define what `import torchvision` needs where its extension, built for CUDA, cannot load into a CPU PyTorch."""
    if torch.version.cuda is None and "+cpu" not in importlib.metadata.version("torchvision"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--output", type=Path, required=True, help="directory of results; existing ones are kept")
    parser.add_argument("--references", type=Path, help="directory of PyTorch's results, whose cases are repeated")
    parser.add_argument("--relative-noise", type=float, default=0, help="further perturbation of the parameters")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.disable()  # a collection in a forked process would copy every page of the heap
    torch.set_num_threads(1)
    if "ctensor" not in torch.__version__:
        register_torchvision_schemas()
    cases = importlib.import_module(f"tests.ecosystem.{options.library}_cases")
    gc.freeze()
    gc.enable()
    os.makedirs(options.output, exist_ok=True)
    paths = [options.output / f"{name}.pickle" for name in options.names or cases.list_architectures()]
    pending = [path for path in reversed(paths) if not path.exists()]
    context, running = multiprocessing.get_context("fork"), {}
    while pending or running:
        while pending and len(running) < options.jobs:
            process = context.Process(target=run_architecture, args=(cases, pending[-1], options))
            process.start()
            running[process.sentinel] = process, pending.pop()
        for sentinel in multiprocessing.connection.wait(running):
            process, path = running.pop(sentinel)
            process.join()
            if process.exitcode:
                cause = "timeout" if process.exitcode == -signal.SIGPROF else f"exit code {process.exitcode}"
                save_result({"error": cause}, path)


if __name__ == "__main__":
    main()
