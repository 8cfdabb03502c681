"""Compare the architectures of transformers, timm and torchvision on ctensor and on PyTorch.

Each architecture is built from a small random configuration, and its initial parameters, outputs and gradients are
compared. One that PyTorch cannot run from such a configuration is not counted.
"""

import argparse
import collections
import hashlib
import importlib.metadata
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

DIRECTORY = Path(__file__).resolve().parent
REPOSITORY = DIRECTORY.parents[1]
LIBRARIES = ("transformers", "timm", "torchvision")
# The largest error allowed, relative to the largest magnitude in the tensor.
TOLERANCES = {"parameter": 1e-4, "output": 1e-3, "generation": 1e-3, "gradient": 5e-3}
# A gradient that is zero in exact arithmetic holds only rounding error, which scales with the model's other gradients.
GRADIENT_NOISE = 1e-5
# To explain a difference, PyTorch runs again with its parameters perturbed by a few units in the last place.
RELATIVE_NOISE = 3e-7
ILL_CONDITIONED = f"PyTorch also differs from itself if the parameters change by a relative {RELATIVE_NOISE}"


def find_difference(actual, expected):
    """Return a description of the first difference between two results of `architecture_worker`, or None."""
    if "error" in actual:
        return actual["error"]
    for kind, tolerance in TOLERANCES.items():
        if names := actual[kind].keys() ^ expected[kind].keys():
            return f"{kind} {min(names)} exists in only one library"
        scales = {
            name: np.abs(values[np.isfinite(values)]).max(initial=0) for name, (_, values) in expected[kind].items()
        }
        noise = GRADIENT_NOISE * max(scales.values(), default=0) if kind == "gradient" else 0
        for name, (metadata, values) in expected[kind].items():
            actual_metadata, actual_values = actual[kind][name]
            if actual_metadata != metadata:
                return f"{kind} {name} is {actual_metadata}, not {metadata}"
            limit = tolerance * scales[name] + noise if values.dtype.kind in "fc" else 0
            if not np.allclose(actual_values, values, rtol=0, atol=limit, equal_nan=True):
                error = np.abs(actual_values - values).max()
                return f"{kind} {name} differs by {error:.1e}, at magnitude {scales[name]:.1e}"
    return None


def get_cache_directory(library, options):
    """Return the directory for PyTorch's results, whose name depends on the package versions and the cases' source."""
    packages = importlib.metadata.distributions(name=library, path=[str(options.packages)])
    versions = [next(iter(packages)).version, importlib.metadata.version("torch")]
    names = ["architecture_worker.py", f"{library}_cases.py", *(["vision_support.py"] * (library != "transformers"))]
    sources = [(DIRECTORY / name).read_text() for name in names]
    return options.cache / f"{library}-{hashlib.sha256(repr(versions + sources).encode()).hexdigest()[:12]}"


def run_worker(interpreter_arguments, library, names, options, *worker_arguments):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(REPOSITORY), str(options.packages.resolve())]),
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # the packages are installed without bytecode, and several processes import them
    }
    command = [sys.executable, *interpreter_arguments, "-m", "tests.ecosystem.architecture_worker", library, *names]
    subprocess.run([*command, f"--jobs={options.jobs}", *worker_arguments], env=environment, check=True)


def load_results(directory, names):
    paths = [directory / f"{name}.pickle" for name in names] or sorted(directory.glob("*.pickle"))
    return {path.stem: pickle.loads(path.read_bytes()) for path in paths}


def repeat_references(interpreter_arguments, library, names, options, *worker_arguments):
    """Run the models and inputs that PyTorch's cached results record, and return the new results."""
    with tempfile.TemporaryDirectory() as directory:
        if names:
            directories = [f"--output={directory}", f"--references={get_cache_directory(library, options)}"]
            run_worker(interpreter_arguments, library, names, options, *directories, *worker_arguments)
        return load_results(Path(directory), names)


def compare_library(library, names, options):
    """Print the comparison of the architectures `names`, or of all if it is empty, and return whether all agree."""
    cache_directory = get_cache_directory(library, options)
    if not names or not all((cache_directory / f"{name}.pickle").exists() for name in names):
        run_worker([], library, names, options, f"--output={cache_directory}")
    references = load_results(cache_directory, names)
    expected = {name: result for name, result in references.items() if "error" not in result}
    # -S hides site-packages, and with it PyTorch's code and metadata.
    actual = repeat_references(["-S", "-m", "ctensor", "run"], library, list(expected), options)
    causes = {name: cause for name in expected if (cause := find_difference(actual[name], expected[name]))}
    differing_names = [name for name in causes if "error" not in actual[name]]
    perturbed = repeat_references([], library, differing_names, options, f"--relative-noise={RELATIVE_NOISE}")

    names_by_cause = collections.defaultdict(list)
    for name, result in references.items():
        if name in causes:
            is_ill_conditioned = name in perturbed and find_difference(perturbed[name], result)
            names_by_cause[ILL_CONDITIONED if is_ill_conditioned else causes[name]].append(name)
            if options.verbose:
                print(f"{name}: {actual[name].get('traceback', causes[name])}")
        elif name not in expected and (names or options.verbose):
            print(f"{name}: PyTorch cannot run it: {result['error']}")
    for cause, failed_names in sorted(names_by_cause.items(), key=lambda item: -len(item[1])):
        print(f"{len(failed_names):3}  {cause}\n     {' '.join(failed_names)}")
    pass_count = len(expected) - sum(map(len, names_by_cause.values()))
    print(
        f"{library}: {pass_count} of {len(expected)} agree; PyTorch cannot run {len(references) - len(expected)} more"
    )
    return pass_count == len(names or expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("selections", nargs="*", metavar="LIBRARY[:NAME,...]", default=LIBRARIES)
    parser.add_argument("--packages", type=Path, required=True, help="directory with the libraries and no PyTorch")
    parser.add_argument("--cache", type=Path, default=REPOSITORY / "build" / "architectures", help="PyTorch's results")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="number of processes")
    parser.add_argument("--verbose", action="store_true", help="print tracebacks, and why PyTorch cannot run a case")
    options = parser.parse_args()
    selections = [selection.partition(":")[::2] for selection in options.selections]
    if unknown := {library for library, _ in selections} - set(LIBRARIES):
        parser.error(f"LIBRARY must be one of {LIBRARIES}, but got {min(unknown)!r}")
    results = [compare_library(library, names.split(",") if names else [], options) for library, names in selections]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
