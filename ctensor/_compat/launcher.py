"""Make `import torch` resolve to ctensor, in this process and in those that it starts."""

import builtins
import importlib
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from ctensor._runtime import job

# It holds the `torch` package and its metadata. Child processes inherit it through `sys.path` and PYTHONPATH.
SITE_DIRECTORY = Path(__file__).with_name("site")
# The value that sized the thread pool. A program may change the variable before it imports `torch`.
INITIAL_OMP_NUM_THREADS = os.environ.get("OMP_NUM_THREADS")

ProgramKind = Literal["script", "module", "code"]


def _add_import_directory(directory: Path, index: int) -> None:
    """Insert `directory` into `sys.path` at `index`, and at the start of PYTHONPATH."""
    sys.path.insert(index, str(directory))
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = f"{directory}{os.pathsep}{inherited}" if inherited else str(directory)


def _add_site_directory() -> None:
    """Make the next `import torch` find ctensor. Raise if PyTorch itself was imported."""
    if (module := sys.modules.get("torch")) is None:
        _add_import_directory(SITE_DIRECTORY, 0 if sys.flags.safe_path else 1)  # programs expect their directory first
    elif getattr(module, "__file__", None) != str(SITE_DIRECTORY / "torch" / "__init__.py"):
        raise RuntimeError(
            f"install_as_torch() must be called before PyTorch is imported, but {module!r} is loaded. Restart Python, "
            "and call it first or use `python -m ctensor run`"
        )


def install_as_torch() -> None:
    """Make `import torch` give ctensor from now on, in this process and its children.

    Call it before importing a library that uses PyTorch. It raises if PyTorch itself was already imported.
    """
    _add_site_directory()
    importlib.import_module("torch")


def _set_program_directory(directory: str) -> None:
    """Replace the working directory, which `python -m` puts first in `sys.path`, with `directory`."""
    if sys.flags.safe_path:
        return
    if (package_parent := Path(__file__).parents[2]) == Path(sys.path[0]):  # children must find this checkout too
        _add_import_directory(package_parent, 2)
    sys.path[0] = directory


def _execute_program(target: str, kind: ProgramKind, namespace: dict[str, Any]) -> None:
    """Execute the program in `namespace`, which belongs to the module `__main__`."""
    if kind == "module":
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        return
    if kind == "code" or target == "-":
        _set_program_directory("")
        source, path = (target.encode(), "<string>") if kind == "code" else (sys.stdin.buffer.read(), "<stdin>")
        if kind == "script":
            namespace["__file__"] = path
    elif pkgutil.get_importer(path := os.path.abspath(target)) is not None:  # a directory or a zip file
        _set_program_directory(path)
        if sys.flags.safe_path:  # its `__main__` is imported from there in any case
            sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    else:
        _set_program_directory(os.path.dirname(os.path.realpath(path)))
        source = Path(path).read_bytes()
        namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), namespace)


def _hide_launcher_frames(error: BaseException) -> None:
    """Make the interpreter print the traceback of `error` from the program's first frame."""
    traceback, print_exception = error.__traceback__, sys.excepthook
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next

    def print_program_frames(cls: type[BaseException], error: BaseException, full_traceback: object) -> None:
        sys.excepthook = print_exception
        print_exception(cls, error.with_traceback(traceback), traceback)

    sys.excepthook = print_program_frames


def run_program(target: str, arguments: list[str], kind: ProgramKind) -> None:
    """Run `target` as `python` does, with ctensor as `torch`. A script may be a directory, a zip file or "-".

    The program stays the module `__main__` afterwards, because its threads and exit handlers may pickle its classes.
    """
    _add_site_directory()
    job.export_launcher_variables()
    job.register_early_failure_handler()
    sys.argv[:] = [{"script": target, "module": "-m", "code": "-c"}[kind], *arguments]
    main_module = sys.modules["__main__"] = ModuleType("__main__")
    vars(main_module).update(__builtins__=builtins, __annotations__={})
    try:
        _execute_program(target, kind, vars(main_module))
    except BaseException as error:
        job.has_failed = not isinstance(error, SystemExit) or error.code not in (None, 0)
        _hide_launcher_frames(error)
        raise
