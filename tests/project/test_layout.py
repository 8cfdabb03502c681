"""The layers of the package: imports go down only, and only the registry sets attributes on Tensor and Storage."""

import graphlib
import re
from pathlib import Path

import pytest

from ctensor._runtime import lazy_loading, registry

PACKAGE_DIRECTORY = Path(__file__).parents[2] / "ctensor"

# The layers in ascending order. A module imports only from its own layer and from earlier layers.
LAYERS = [
    {"_spec", "_namespace", "_scalar", "_poison", "_clock", "_cpython", "_thread_state"},
    {"_dtype", "_device", "_layout", "_shape", "_type_info", "_backend", "_kernels", "_memory_guard", "_codegen"},
    {"_core", "_buffer_export", "_options", "return_types", "version"},
    {"_runtime"},
    {"cpu", "cuda", "_meta"},
    {"_fusion"},
    {"_ops"},
    {"autograd", "backends", "profiler"},
    {"linalg", "fft", "masked", "special", "sparse"},
    {"_interop"},
    {"array_api"},
    {"_io", "distributed"},
    {"compiler", "amp", "nn", "optim", "utils", "include", "capi", "dask", "testing", "multiprocessing", "storage"},
    {"accelerator", "hub", "library", "overrides", "random", "serialization", "types"},
    {"distributions", "func"},
    {"_compat"},
    {"_lazy_modules"},
    {"__init__", "__main__"},
]
LAYER_INDICES = {name: index for index, names in enumerate(LAYERS) for name in names}
ANNOTATIONS_MODULE = "_typing"  # aliases for annotations, which every layer may import
SOURCE_PATHS = sorted(path for path in PACKAGE_DIRECTORY.rglob("*") if path.suffix in (".py", ".pyx", ".pxd", ".tp"))
IMPORT_PATTERN = re.compile(r"^ *(?:from ([\w.]+) c?import (\([^)]*\)|[^#\n]*)|c?import ([\w.]+))", re.M)
ATTRIBUTE_ASSIGNMENT_PATTERN = re.compile(
    r"\bsetattr\((?:ctensor\.)?(?:Tensor|Storage|UntypedStorage)\b"
    r"|^ *(?:ctensor\.)?(?:Tensor|Storage|UntypedStorage)\.\w+ = ",
    re.M,
)


def get_module_name(path):
    """Return the dotted name without "ctensor.". A package's name ends with "__init__"."""
    return ".".join(path.relative_to(PACKAGE_DIRECTORY).with_name(path.name.partition(".")[0]).parts)


def read_sources():
    """Return the text of each module, which includes that of its .pxd file."""
    sources = {}
    for path in SOURCE_PATHS:
        name = get_module_name(path)
        sources[name] = sources.get(name, "") + path.read_text()
    return sources


SOURCES = read_sources()


def resolve_module(dotted_name):
    """Return the module that `dotted_name` names or that contains it, or None if that is not a submodule."""
    while dotted_name.startswith("ctensor."):
        name = dotted_name.removeprefix("ctensor.")
        for candidate in (name, f"{name}.__init__"):
            if candidate in SOURCES:
                return candidate
        dotted_name = dotted_name.rpartition(".")[0]
    return None


def find_imports(source):
    """Return the submodules that `source` imports or cimports, at the top level or in a function."""
    source = re.sub(r"^if TYPE_CHECKING:\n(?: .*\n|\n)*", "", source, flags=re.M)
    dotted_names = []
    for module, names, imported_module in IMPORT_PATTERN.findall(source):
        entries = [entry.split()[0] for entry in re.sub("#.*", "", names).strip("()").split(",") if entry.strip()]
        dotted_names += [f"{module}.{entry}" for entry in entries] or [imported_module]
    return set(map(resolve_module, dotted_names)) - {None, ANNOTATIONS_MODULE}


def get_top_level_name(module):
    return "amp" if module in ("cpu.amp", "cuda.amp") else module.partition(".")[0]  # these only wrap `amp`


def is_allowed_dependency(importer, imported):
    importer, imported = get_top_level_name(importer), get_top_level_name(imported)
    if {importer, imported} == {"cpu", "cuda"} or (imported == "_compat" and importer not in ("_compat", "__main__")):
        return False
    return LAYER_INDICES[imported] <= LAYER_INDICES[importer]


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


IMPORTS = {name: find_imports(source) - {name} for name, source in SOURCES.items() if name != ANNOTATIONS_MODULE}


def test_layers_list_every_top_level_module():
    assert set(map(get_top_level_name, IMPORTS)) == set(LAYER_INDICES)


def test_imports_go_down_only():
    assert sum(map(len, IMPORTS.values())) > 500
    violations = [
        f"{importer} imports {imported}"
        for importer, imported_modules in IMPORTS.items()
        for imported in imported_modules
        if not is_allowed_dependency(importer, imported)
    ]
    assert violations == []


def test_imports_have_no_cycle():
    assert find_cycle(IMPORTS) is None


def test_dynamic_imports_stay_within_their_package():
    # The lazy loader and its table, the importer of the `torch` alias, and that of NVIDIA's bindings.
    exempt_modules = {"__init__", "_lazy_modules", "_runtime.lazy_loading", "_compat.alias", "cuda._libraries.loader"}
    exempt_modules.add("_codegen.host_compiler")  # its script for another process replaces the package by a stub
    violations = [
        f"{name} imports {argument}"
        for name, source in SOURCES.items()
        for argument in re.findall(r"(?:import_module|__import__|sys\.modules)[(\[]([^)\]]*)", source)
        if name not in exempt_modules
        and not argument.startswith(('f"{__name__}.', f'f"ctensor.{get_top_level_name(name)}.', "__name__"))
        and not re.fullmatch(r'"(?!ctensor)[\w.]+"', argument)
    ]
    assert violations == []


def test_registry_lookups_go_down_only():
    lazy_loading.load_operators()
    lookup_count, violations = 0, []
    for name, source in SOURCES.items():
        for table_name, key in re.findall(r'\b(functions|methods)\["(\w+)"\](?! = )', source):
            operator = getattr(registry, table_name)[key]
            defining_module = resolve_module(getattr(operator, "definition", operator).__module__)
            lookup_count += 1
            if not is_allowed_dependency(name, defining_module):
                violations.append(f"{name} looks up {key}, which {defining_module} defines")
    assert lookup_count > 0
    assert violations == []


def test_only_registry_sets_tensor_and_storage_attributes():
    modules = {name for name, source in SOURCES.items() if ATTRIBUTE_ASSIGNMENT_PATTERN.search(source)}
    assert modules - {"_core"} == {"_runtime.registry"}  # _core defines the classes, and sets their names


def test_only_launch_calls_kernels_and_transfers():
    modules = {name for name, source in SOURCES.items() if re.search(r"\.functions\[<int>|backend\.transfer\(", source)}
    assert modules - {"_backend"} == {"_runtime.launch"}  # _backend defines the registry


@pytest.mark.parametrize(
    "source, expected",
    [
        ("from ctensor._core cimport Tensor", {"_core"}),
        ("def f():\n    from ctensor import linalg, add", {"linalg.__init__"}),
        ("from ctensor._io import (\n    reader,  # comment\n    writer as w,\n)", {"_io.reader", "_io.writer"}),
        ("import ctensor._ops.shape.views\nimport numpy", {"_ops.shape.views"}),
        ("if TYPE_CHECKING:\n    from ctensor._core import Tensor\n", set()),
    ],
)
def test_find_imports_resolves_each_import_syntax(source, expected):
    assert find_imports(source) == expected
