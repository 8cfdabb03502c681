"""Build the Cython modules, and the kernel templates once for each instruction set."""

import collections
import functools
import gc
import importlib.util
import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import zlib
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import numpy
from Cython import Tempita
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

PACKAGE = Path("ctensor")
SPEC_DIRECTORY = PACKAGE / "_spec"
CUDA_KERNEL_DIRECTORY = PACKAGE / "cuda" / "kernels"
GENERATED_DIRECTORY = Path("build", "templates")
SHARED_UTILITY_MODULE = "ctensor._cython_utility"  # Cython's support code, which each module would otherwise contain
JOB_COUNT = len(os.sched_getaffinity(0))

COMPILER_SETTINGS = runpy.run_path(str(SPEC_DIRECTORY / "compiler_flags.py"))  # ctensor cannot be imported yet
FLAGS, INSTRUCTION_SETS = COMPILER_SETTINGS["FLAGS"], COMPILER_SETTINGS["INSTRUCTION_SETS"]

# The flags in /proc/cpuinfo that each instruction set adds to the previous one. cpu/backend.pyx tests the same ones.
CPU_FEATURES = {
    "baseline": set(),
    "avx2": {"avx2", "fma", "bmi2"},
    "avx512": {"avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}

# Templates whose multiplications and additions fuse. A `# distutils:` line cannot say so: its flags precede FLAGS.
FMA_TEMPLATES = {"matmul", "sparse_matmul"}

# The modules that loop over elements, or that most small calls pass through. The rest use -O1, for half the time.
O3_MODULE_PATTERN = r"""ctensor\.(
    cpu\..* | _core | _shape | _backend
    | _runtime\.(autograd_graph|copy|launch|operator|pointwise|saved_tensor|tensor_iterator)
    | _ops\.(creation\.(factories|factory_options|sequences)|indexing\.(advanced|subscript)|matmul\.gemm)
    | _ops\.((pointwise|random|reduction)\.primitives|shape\.views|tensor\.conversion)
    | _ops\.nn\.tap_tables | _interop\.numpy\.dispatch | _io\.opcodes | cuda\._jit\.launcher | utils\.data\.columns
)"""

# Parsing these headers is a third of the time that a small module takes to compile. Cython includes the first group in
# every module, and most kernels include the second.
CYTHON_HEADERS = "#define PY_SSIZE_T_CLEAN\n" + "".join(
    f"#include <{name}>\n" for name in ("Python.h", "atomic", "cmath", "cstdlib", "mutex")
)
KERNEL_HEADERS = "#include <complex>\n#ifdef __AVX2__\n#include <immintrin.h>\n#endif\n"
MIN_MODULES_PER_HEADER = 8

# tools/sanitize.py builds some of the modules again, with flags that override FLAGS.
MODULE_PATTERN = os.environ.get("CTENSOR_BUILD_ONLY", "")
OVERRIDE_FLAGS = os.environ.get("CTENSOR_BUILD_FLAGS", "").split()

DIRECTIVES = {"language_level": 3, "cdivision": True, "auto_pickle": False, "emit_code_comments": False}


@functools.cache
def load_spec_tables() -> dict[str, object]:
    """Import ctensor._spec on its own, since ctensor itself is not built yet."""
    spec = importlib.util.spec_from_file_location("ctensor_spec", SPEC_DIRECTORY / "__init__.py")
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    modules = [importlib.import_module(f"{spec.name}.{name}") for name in ("dtypes", "pointwise", "reductions")]
    return {name: value for module in modules for name, value in vars(module).items() if name.isupper()}


def expand_template(path: Path, names: dict[str, object]) -> str:
    template = Tempita.Template(path.read_text(), name=str(path))
    names = names | {"include": lambda name, **variables: expand_template(path.with_name(name), variables)}
    template.default_namespace = names  # one scope, so that comprehensions see the template's variables
    return template.substitute(names)


def write_if_changed(path: Path, text: str) -> None:
    """Keep the modification time of an unchanged file, so that nothing that depends on it is rebuilt."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def get_instruction_set(extension: Extension) -> str | None:
    """Return the instruction set for which `extension` instantiates a template, or None if it has no template."""
    return extension.name.rpartition("_")[2] if any(name.endswith(".tp") for name in extension.sources) else None


def get_native_instruction_set() -> str:
    """Return the instruction set that `import ctensor` selects on this machine."""
    features = set(Path("/proc/cpuinfo").read_text().split())
    supported = [name for name in INSTRUCTION_SETS if CPU_FEATURES[name] <= features]
    return os.environ.get("CTENSOR_ISA") or supported[-1]


def instantiate_template(extension: Extension) -> None:
    """Write the Cython source of a kernel module, which replaces the template in `extension.sources`."""
    name = get_instruction_set(extension)
    variables = load_spec_tables() | {"VECTOR_BYTES": INSTRUCTION_SETS[name][0], "F16C": name != "baseline"}
    source = GENERATED_DIRECTORY / f"{extension.name.rpartition('.')[2]}.pyx"
    write_if_changed(source, expand_template(Path(extension.sources[0]), variables))
    extension.sources = [str(source)]


def create_extension(name: str, sources: list[Path], flags: list[str]) -> Extension:
    level = "-O3" if re.fullmatch(O3_MODULE_PATTERN, name, re.VERBOSE) else "-O1"
    return Extension(
        name,
        list(map(str, sources)),
        language="c++",
        include_dirs=[str(SPEC_DIRECTORY), str(CUDA_KERNEL_DIRECTORY), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("CYTHON_CLINE_IN_TRACEBACK", "0")],
        extra_compile_args=[*FLAGS, level, *flags, *OVERRIDE_FLAGS],
        extra_link_args=["-Wl,--gc-sections", *OVERRIDE_FLAGS],
    )


def create_extensions() -> list[Extension]:
    """Return the extensions, with the slowest to build first so that all jobs finish at about the same time."""
    extensions = []
    for template in sorted(PACKAGE.rglob("*.pyx.tp")):
        family = template.name.removesuffix(".pyx.tp")
        family_flags = ["-Wno-tautological-compare", *["-ffp-contract=fast"] * (family in FMA_TEMPLATES)]
        for name, (_, flags) in INSTRUCTION_SETS.items():
            module = template.with_name(f"{family}_{name}")
            extensions.append(create_extension(".".join(module.parts), [template], family_flags + flags))
    extensions.append(create_extension(SHARED_UTILITY_MODULE, [], ["-O3"]))
    for source in sorted(PACKAGE.rglob("*.pyx"), key=lambda path: (-path.stat().st_size, path)):
        extensions.append(create_extension(".".join(source.with_suffix("").parts), [source], ["-Wno-array-bounds"]))
    return [extension for extension in extensions if re.match(MODULE_PATTERN, extension.name)]


class BuildExtensions(build_ext):
    """Expand, translate and compile each module as one job, with a worker process for each core."""

    user_options = [  # noqa: RUF012
        *build_ext.user_options,
        ("native", None, "skip the kernels of instruction sets that this machine does not use, unless already built"),
    ]
    boolean_options = [*build_ext.boolean_options, "native"]  # noqa: RUF012
    native = False

    def run(self) -> None:
        if self.native:
            built_sets = [name for name in INSTRUCTION_SETS if any(PACKAGE.rglob(f"*_{name}.*.so"))]
            selected_sets = {None, get_native_instruction_set(), *built_sets}
            self.extensions = [entry for entry in self.extensions if get_instruction_set(entry) in selected_sets]
        super().run()

    def build_extensions(self) -> None:
        self.flag_counts = collections.Counter(tuple(extension.extra_compile_args) for extension in self.extensions)
        # A pool would have to pickle the job, which it cannot do when a build frontend executes this file.
        context = multiprocessing.get_context("fork")
        self.header_lock = context.Lock()
        counters = [context.Value("i") for _ in range(3)]
        workers = [context.Process(target=self.run_worker, args=counters) for _ in range(JOB_COUNT)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        if any(worker.exitcode for worker in workers):
            raise CompileError("a module failed to build; its error is printed above")

    def run_worker(self, started: Synchronized, finished: Synchronized, compiled: Synchronized) -> None:
        """Build modules until none is left or one fails. The parameters are counts that all workers share."""
        module_count = len(self.extensions)
        gc.disable()  # Cython would spend a fifth of its time in the garbage collector
        try:
            while (index := increment_counter(started) - 1) < module_count:
                if self.build_module(self.extensions[index]):
                    increment_counter(compiled)
                gc.collect(0)
                finished_count = increment_counter(finished)
                if compiled.value:
                    print_progress(finished_count, module_count)
        finally:
            started.value = module_count

    def precompile_header(self, text: str, flags: list[str]) -> Path:
        """Return the path of a header with `text` that is precompiled for `flags`.

        GCC also accepts it with other optimization flags, but then changes the module's code.
        """
        command = [*self.compiler.compiler_so_cxx, *(f"-I{directory}" for directory in self.include_dirs), *flags]
        header = Path(self.build_temp, f"precompiled_{zlib.crc32(repr((text, command, sys.version)).encode()):08x}.h")
        with self.header_lock:
            if not os.path.exists(f"{header}.gch"):
                write_if_changed(header, text)
                subprocess.run([*command, "-x", "c++-header", header, "-o", f"{header}.tmp"], check=True)
                os.rename(f"{header}.tmp", f"{header}.gch")
        return header

    def build_module(self, extension: Extension) -> bool:
        """Build `extension`, and return whether it was out of date."""
        header_text = CYTHON_HEADERS
        if get_instruction_set(extension):
            header_text += KERNEL_HEADERS
            instantiate_template(extension)
        elif extension.name == SHARED_UTILITY_MODULE:  # cythonize writes this file, and fails if `language` is set
            extension.sources, extension.language = [f"{extension.name.replace('.', '/')}.cpp"], None
        (translated,) = cythonize(
            [extension],
            build_dir="build",
            quiet=True,
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=SHARED_UTILITY_MODULE,
        )
        vars(extension).update(vars(translated))  # the original has attributes that setuptools needs
        if self.flag_counts[tuple(extension.extra_compile_args)] >= MIN_MODULES_PER_HEADER:
            header = self.precompile_header(header_text, extension.extra_compile_args)
            extension.extra_compile_args = [*extension.extra_compile_args, "-include", str(header)]
        cuda_headers = CUDA_KERNEL_DIRECTORY.iterdir() if ".cuda." in extension.name else ()
        inputs = [__file__, COMPILER_SETTINGS["__file__"], *SPEC_DIRECTORY.glob("*.h"), *cuda_headers]
        extension.depends += map(str, inputs)
        output = Path(self.get_ext_fullpath(extension.name))
        previous_time = output.exists() and output.stat().st_mtime_ns
        self.build_extension(extension)
        return output.stat().st_mtime_ns != previous_time


def increment_counter(counter: Synchronized) -> int:
    with counter.get_lock():
        counter.value += 1
        return counter.value


def print_progress(finished_count: int, module_count: int) -> None:
    """Update one line on a terminal. Elsewhere, print a line for every 25 modules."""
    is_last = finished_count == module_count
    if sys.stdout.isatty():
        print(f"\rBuilt {finished_count} of {module_count} modules", end="\n" * is_last, flush=True)
    elif is_last or finished_count % 25 == 0:
        print(f"Built {finished_count} of {module_count} modules", flush=True)


if __name__ == "__main__":
    setup(ext_modules=create_extensions(), cmdclass={"build_ext": BuildExtensions})
