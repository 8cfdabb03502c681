"""Write the type stubs, from the operator registry and the signatures in the Cython sources.

Run `make stubs` after changing a signature. A test checks that the committed stubs are current.
"""

import ast
import importlib
import inspect
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from inspect import Parameter, Signature
from itertools import starmap
from pathlib import Path
from typing import Any

import ctensor
from ctensor._ops.tensor.storage import _UntypedStorageMethods
from ctensor._runtime import lazy_loading, registry
from ctensor._runtime.operator import Operator
from ctensor._runtime.signatures import adapt_signature

PACKAGE = Path(ctensor.__file__).parent
HEADER = """\
# Written by tools/make_stubs.py. Do not edit.
import builtins
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Never, Self, SupportsIndex, final

import numpy as np
from typing_extensions import disjoint_base

from ctensor._backend import Block
from ctensor._core import Storage, Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._ops.tensor.legacy_types import TensorType
from ctensor._ops.tensor.storage import TypedStorage, _UntypedStorageMethods
from ctensor._runtime.autograd_graph import Node
from ctensor._shape import Size
from ctensor._typing import Decorator, DeviceLike, Dims, Index, Indices, Integer, Layout, MemoryFormat, Number
from ctensor._typing import Operand, Shape, Tensors
from ctensor._runtime.generator import Generator
from ctensor._options import TensorOptions
from ctensor.cuda._driver.allocator import DeviceBlock
from ctensor.cuda._driver.driver import Context, RawStream
from ctensor.autograd.hooks import RemovableHandle
from ctensor.linalg._least_squares import Tolerance
from ctensor.nn.functional._ctc import Lengths
from ctensor.nn.functional._linear_cross_entropy import LinearCrossEntropyOptions
from ctensor.nn.functional._margin_losses import Distance
from ctensor.nn.functional._pooling import Sizes
"""
BASES = {"Storage": "(_UntypedStorageMethods)", "Size": "(tuple[int, ...])"}
SHADOWED_BUILTINS = re.compile(r"(?<![\w.])(bool|int|float|complex|type)\b(?![:=(])")  # operators have these names
ALLOWS_SUBCLASSES = 1 << 10  # Py_TPFLAGS_BASETYPE
C_TYPES = {"bint": "bool", "OutMode": "int", "Index": "int", "size_t": "int", "object": "Any"}


def format_annotation(value: Any) -> str:
    if value is Parameter.empty:
        return "Any"
    text = value if isinstance(value, str) else inspect.formatannotation(value)
    return re.sub(r"\b(?:\w+\.)+(?=\w)", "", text).replace("NoneType", "None")


def format_function(name: str, function: Any, is_method: bool = False) -> str:
    """Return the stub of a plain function or of one variant of an operator."""
    definition = getattr(function, "definition", function)
    signature = inspect.signature(definition)
    source_annotations = read_source_annotations(definition)
    parameters = [p if p.default is p.empty else p.replace(default=...) for p in signature.parameters.values()]
    parameters = [
        p.replace(annotation=source_annotations.get(p.name) or format_annotation(p.annotation)) for p in parameters
    ]
    returns = source_annotations.get("return") or format_annotation(signature.return_annotation)
    signature = Signature(parameters, return_annotation=returns)
    if isinstance(function, Operator):
        signature = adapt_signature(function, signature, is_method)
    elif is_method:
        signature = signature.replace(parameters=[Parameter(parameters[0].name, parameters[0].kind), *parameters[1:]])
    signature_text = SHADOWED_BUILTINS.sub(r"builtins.\1", str(signature).replace("Ellipsis", "...").replace("'", ""))
    ignore_comment = "  # type: ignore[override]" if name in ("__eq__", "__ne__") else ""
    doc = inspect.getdoc(function) if function.__doc__ else None
    return f"def {name}{signature_text}:" + (
        ignore_comment + "\n" + indent_block(f'"""{doc}"""') if doc else " ..." + ignore_comment
    )


def read_source_annotations(definition: Any) -> dict[str, str]:
    """Return a Python function's annotations as written, since evaluating them expands the aliases."""
    if not inspect.isfunction(definition):
        return {}
    node = ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]
    assert isinstance(node, ast.FunctionDef)
    annotations = {arg.arg: arg.annotation for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    annotations["return"] = node.returns
    return {
        name: ast.unparse(value).replace("ctensor.Generator", "Generator")
        for name, value in annotations.items()
        if value
    }


def indent_block(text: str) -> str:
    return textwrap.indent(text, "    ")


def format_registered_attributes() -> Iterator[str]:
    yield "def __new__(cls, *args: Any, device: DeviceLike | None = ...) -> Self: ..."
    yield "def __buffer__(self, flags: builtins.int, /) -> memoryview: ..."
    for name, member in sorted(registry.methods.items()):
        if isinstance(member, property):
            yield f"@property\n{format_function(name, member.fget, is_method=True)}"
            if member.fset:
                yield f"@{name}.setter\ndef {name}(self, value: Any) -> None: ..."
        elif isinstance(member, classmethod | staticmethod):
            yield f"{name}: Any" if name != "__init_subclass__" else ""
        else:
            yield format_function(name, member, is_method=True)


def format_class(name: str, cls: type, source: str, declarations: str) -> str:
    """Return the stub of a class, from its source, because compiled properties and slots keep no annotations."""
    pattern = rf"^(?:cdef )?class {name}\b.*:\n((?:(?: .*)?\n)*)"
    body = "".join(match[1] for text in (source, declarations) if (match := re.search(pattern, text, re.M)))
    members = [
        f"@property\ndef {field}(self) -> {C_TYPES.get(kind, kind)}: ..."
        for kind, fields in re.findall(r"cdef readonly (\w+) ([\w, ]*\w)", body)
        for field in fields.split(", ")
    ]
    method_pattern = r"^    (?:(@property\n)    )?def (\w+)(\(.*?\)(?: -> [^\n]*?)?):(?:  #[^\n]*)?\n"
    for decorator, function, signature in re.findall(method_pattern, body, re.M | re.S):
        signature = re.sub(r" ?= ?(\(\)|[^,)]+)", " = ...", signature).replace("-> object", "-> Any")
        if function == "__cinit__" and signature != "(self)":
            function, signature = "__new__", signature.replace("(self", "(cls") + " -> Self"
        elif function == "__init__" and "->" not in signature:  # one with no parameters only raises
            signature = signature.replace("(self)", "(self, *args: Never)") + " -> None"
        elif function == "__eq__":
            signature = signature.replace(")", ", /)")
        if "->" in signature:
            members.append(f"{decorator}def {function}{signature}: ...")
    members = [SHADOWED_BUILTINS.sub(r"builtins.\1", member.replace("Py_ssize_t", "int")) for member in members]
    if name == "Tensor":
        members += format_registered_attributes()
    if name == "Size":
        members.append("def __new__(cls, sizes: Iterable[SupportsIndex] = ...) -> Self: ...")
        members += [f"def __{slot}__(self, key: Any, /) -> Any: ..." for slot in ("getitem", "radd")]
    declared_names = set(re.findall(r"^(?:def )?(\w+)[(:]", "\n".join(members), re.M))
    for field, value in vars(cls).items():
        if (
            field not in declared_names
            and not hasattr(_UntypedStorageMethods, field)
            and (field[0] != "_" or field == "__deepcopy__")
        ):
            is_method = inspect.isroutine(value) and not isinstance(value, staticmethod)
            members.append(format_function(field, value, is_method=True) if is_method else f"{field}: Any")
    if not cls.__flags__ & ALLOWS_SUBCLASSES:
        class_decorator = "@final\n"
    else:
        class_decorator = "@disjoint_base\n" if cls.__basicsize__ != cls.__mro__[1].__basicsize__ else ""
    return f"{class_decorator}class {name}{BASES.get(name, '')}:\n" + indent_block("\n".join(members) or "...")


def format_module(path: Path) -> str:
    """Return the stub of a compiled module. Names that no Python code imports are declared as Any."""
    module = importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    source, pxd = path.read_text(), path.with_suffix(".pxd")
    parts = [re.sub(rf"^from {module.__name__} import.*\n", "", HEADER, flags=re.M)]
    for name, value in sorted(vars(module).items()):
        if (module.__name__, name) not in IMPORTED_NAMES:
            defining_module = getattr(value, "__module__", module.__name__)
            if name[0] != "_" and defining_module == module.__name__ and not inspect.ismodule(value):
                parts.append(f"{name}: Any")
        elif isinstance(value, type):
            parts.append(format_class(name, value, source, pxd.read_text() if pxd.exists() else ""))
        else:
            parts.append(format_function(name, value) if callable(value) else f"{name}: {type(value).__name__}")
    return "\n".join(parts)


def format_package() -> str:
    """Return the stub of `ctensor`: its imports, then the names from the registry and the dtype table."""
    exported_names = ctensor.__all__
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    parts = [HEADER, *(ast.unparse(node) for node in tree.body if isinstance(node, ast.ImportFrom))]
    parts += [
        f"from ctensor import {', '.join(ctensor._lazy_modules.SUBMODULES)}",
        f"__all__ = {exported_names!r}",
        *(f"from {module} import {name}" for name, module in ctensor._lazy_modules.ATTRIBUTES.items()),
        "__version__: str",
        "newaxis: None",
    ]
    for name in exported_names:
        value = vars(ctensor).get(name)
        if name in registry.functions:
            parts.append(format_function(name, registry.functions[name]))
        elif type(value).__name__ in ("DType", "TensorType"):
            parts.append(f"{name}: {type(value).__name__}")
    return "\n".join(parts)


def list_imported_names(node: ast.ImportFrom) -> list[str]:
    if node.names[0].name == "*":
        return importlib.import_module(str(node.module)).__all__
    return [alias.asname or alias.name for alias in node.names]


def format_namespace(name: str) -> str:
    """Return a subpackage's stub, with the keywords that `@op` adds, which a decorator's type cannot express."""
    module = importlib.import_module(f"ctensor.{name}")
    tree = ast.parse(inspect.getsource(module))
    lines = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
    defining_modules = {key: node.module for node in lines for key in list_imported_names(node)}
    operators = {key: value for key in defining_modules if isinstance(value := getattr(module, key), Operator)}
    imports = [
        f"from {defining_module} import {key}"
        for key, defining_module in defining_modules.items()
        if key not in operators
    ]
    return "\n".join([HEADER, *imports, f"__all__ = {module.__all__!r}", *starmap(format_function, operators.items())])


def find_imported_names() -> set[tuple[str | None, str]]:
    """Return the (module, name) pairs that the package's Python code imports."""
    trees = [ast.parse(HEADER), *(ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {(node.module, alias.name) for node in imports for alias in node.names}


IMPORTED_NAMES = find_imported_names()


def format_with_ruff(path: Path, text: str) -> str:
    for command in (["check", "--fix-only", "--select", "F401,F811,I,RUF022"], ["format"]):
        arguments = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(path.with_stem("stub"))]
        text = subprocess.run(arguments, input=text, capture_output=True, text=True, check=True).stdout
    return text


def generate_stubs() -> dict[Path, str]:
    lazy_loading.load_operators()
    texts = {path.with_suffix(".pyi"): format_module(path) for path in sorted(PACKAGE.rglob("*.pyx"))}
    texts[PACKAGE / "__init__.pyi"] = format_package()
    for name in ("fft", "linalg", "special", "nn.functional"):
        texts[PACKAGE.joinpath(*name.split("."), "__init__.pyi")] = format_namespace(name)
    return {path: format_with_ruff(path, text) for path, text in texts.items()}


if __name__ == "__main__":
    stubs = generate_stubs()
    for stale_path in set(PACKAGE.rglob("*.pyi")) - set(stubs):
        stale_path.unlink()
    for path, text in stubs.items():
        path.write_text(text)
