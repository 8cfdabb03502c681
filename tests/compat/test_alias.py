"""`python -m ctensor run` and `install_as_torch`, in processes where PyTorch is installed too."""

import os
import pickle
import subprocess
import sys
import sysconfig
import textwrap

import pytest

import ctensor
from tests.support.processes import ROOT, get_output, run_python

PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
import torch, torch.nn.functional as F
from torch.optim.adamw import AdamW

def get_tensor_module():
    return torch.nn.Linear.__module__.partition(".")[0]

if __name__ == "__main__":
    import ctensor
    assert sys.argv[1:] == ["--", "-m", "--help"]
    assert F is ctensor.nn.functional and AdamW is ctensor.optim.AdamW and torch.Tensor is ctensor.Tensor
    assert (2, 12) < torch.__version__ == importlib.metadata.version("torch") == "2.13.0+ctensor" != ctensor.__version__
    assert torch.jit.script(F.relu) is torch.jit.script(obj=F.relu) is torch.jit.ignore(drop=True)(F.relu) is F.relu
    assert isinstance(torch.compile(torch.nn.ReLU()), torch._dynamo.eval_frame.OptimizedModule)
    torch._inductor.config.triton.unique_kernel_names = torch._dynamo.config.suppress_errors = True
    assert torch.compile(lambda x: torch._dynamo.graph_break() or x + 1)(torch.ones(1)).item() == 2
    assert repr((torch.float32, torch.ones(2).shape)) == "(torch.float32, torch.Size([2]))"
    assert importlib.util.find_spec("torch.nn.modules.conv") and not importlib.util.find_spec("torch.nn.quantizable")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(get_tensor_module))
    print(subprocess.check_output([sys.executable, "-c", "import torch; print(torch.__version__)"], text=True), end="")
    sys.exit(3)
"""


def run_as_torch(code):
    return run_python("-c", f"import ctensor; ctensor.install_as_torch(); import torch\n{textwrap.dedent(code)}")


@pytest.mark.parametrize("target", [["{}/program.py"], ["-m", "program"]])
def test_run_reaches_child_processes_and_passes_arguments_and_status(target, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    target = [argument.format(tmp_path) for argument in target]
    result = run_python("-m", "ctensor", "run", *target, "--", "-m", "--help", PYTHONPATH=f"{ROOT}:{tmp_path}")
    assert (result.returncode, result.stdout.split()) == (3, ["ctensor", "2.13.0+ctensor"]), result.stderr


def test_alias_renames_tensor_classes_and_writes_files_that_load_without_it(tmp_path):
    code = f"""
        import pathlib, pickle
        values = [torch.ones(2), torch.nn.Parameter(torch.ones(2)), torch.ones(2, device="meta")]
        pathlib.Path({str(tmp_path / "values.pkl")!r}).write_bytes(pickle.dumps(values))
        values[0].note = "attribute"
        torch.save(values, path := {str(tmp_path / "values.pt")!r})
        print(*map(type, torch.load(path)[:2]))
    """
    assert get_output(run_as_torch(code)) == "<class 'torch.Tensor'> <class 'torch.nn.parameter.Parameter'>"
    for values in (pickle.loads((tmp_path / "values.pkl").read_bytes()), ctensor.load(tmp_path / "values.pt")):
        assert [*map(type, values)] == [ctensor.Tensor, ctensor.nn.Parameter, ctensor.Tensor]
        assert values[1].tolist() == [1, 1]


def test_alias_keeps_the_classes_and_functions_that_programs_test_for():
    code = """
        assert isinstance(torch.ones(1).byte(), torch.ByteTensor) and not isinstance(torch.ones(1), torch.ByteTensor)
        from torch.cuda.amp.grad_scaler import GradScaler
        from torch.functional import F
        from torch.nn.modules.activation import MultiheadAttention
        from torch.nn.utils.weight_norm import WeightNorm
        assert GradScaler is torch.cuda.amp.GradScaler and F is torch.nn.functional
        print(torch.nn.utils.weight_norm(torch.nn.Linear(3, 2)).weight_g.shape)
    """
    assert get_output(run_as_torch(code)) == "torch.Size([2, 1])"


def test_run_reports_a_missing_script():
    result = run_python("-m", "ctensor", "run", "missing.py")
    assert result.returncode == 2 and "'missing.py': no such file" in result.stderr


def test_install_as_torch_raises_after_pytorch_was_imported():
    import torch

    import ctensor

    with pytest.raises(RuntimeError, match="before PyTorch is imported"):
        ctensor.install_as_torch()
    assert sys.modules["torch"] is torch and not hasattr(ctensor, "jit") and repr(ctensor.int8) == "ctensor.int8"


@pytest.mark.parametrize(
    "statement, message",
    [
        ("torch.quantize_per_tensor", "AttributeError: ctensor does not provide torch.quantize_per_tensor"),
        ("torch.nn.functional.missing", "AttributeError: ctensor does not provide torch.nn.functional.missing"),
        ("import torch.ao.nn", "ModuleNotFoundError: ctensor does not provide the module torch.ao.nn"),
        ("from torch.nn import Missing", "does not provide this name"),
        ("torch.ones(1).int_repr()", "does not provide this name"),
        ("type('Subclass', (torch.fx.Tracer,), {})()", "NotImplementedError: ctensor does not support torch.fx.Tracer"),
    ],
)
def test_missing_name_points_to_the_coverage_table(statement, message):
    error_text = run_as_torch(statement).stderr
    assert message in error_text and "docs/torch.md" in error_text


def test_every_name_of_the_table_resolves_and_hides_no_real_one():
    process = run_python(
        "-c",
        textwrap.dedent("""
        import pkgutil, ctensor
        from ctensor._compat.table import NAMES

        def is_resolvable(name):
            try:
                pkgutil.resolve_name(name)
            except (AttributeError, ImportError):
                return False
            return True

        print([name for name in NAMES if is_resolvable(name.replace("torch", "ctensor", 1))])
        ctensor.install_as_torch()
        print([name for name in NAMES if not is_resolvable(name)])
        """),
    )
    assert get_output(process) == "[]\n[]"


def test_extension_that_links_to_libtorch_is_rejected(tmp_path):
    extension_path = tmp_path / f"extension{sysconfig.get_config_var('EXT_SUFFIX')}"
    command = ["cc", "-shared", "-x", "c", os.devnull, "-o"]
    subprocess.run([*command, tmp_path / "libc10.so"], check=True)
    subprocess.run([*command, extension_path, "-Wl,--no-as-needed", f"-L{tmp_path}", "-lc10"], check=True)
    error_text = run_as_torch(f"import sys; sys.path.append({str(tmp_path)!r}); import extension").stderr
    assert f"ImportError: {extension_path} is compiled against libtorch" in error_text


@pytest.mark.parametrize(("message", "has_note"), [("Couldn't load the operators", True), ("bad size", False)])
def test_error_about_rejected_library_gets_a_note(message, has_note, tmp_path):
    source = f"""
        import torch
        try:
            torch.ops.load_library({str(tmp_path / "_C.so")!r})
        except OSError:
            pass
        raise RuntimeError({message!r})
    """
    (tmp_path / "package.py").write_text(textwrap.dedent(source))
    error_text = run_as_torch(f"import sys; sys.path.append({str(tmp_path)!r}); import package").stderr
    assert f"RuntimeError: {message}" in error_text
    assert (f"link to libtorch: {tmp_path / '_C.so'}" in error_text) == has_note
