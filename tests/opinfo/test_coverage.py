"""Every public operator is covered by the generic tests and listed in the reference."""

import re
from pathlib import Path

import pytest

import ctensor
from ctensor._runtime import lazy_loading, registry
from tests.opinfo import CALLS_BY_NAME
from tests.support.processes import ROOT, get_python_output

# The operators that no sample call can exercise, by the test files that cover them.
TESTED_ELSEWHERE = {
    "autograd/test_engine.py": "backward grad grad_fn is_leaf requires_grad requires_grad_",
    "autograd/test_*.py": "register_hook register_post_accumulate_grad_hook retain_grad retains_grad",
    "sparse/test_*.py": """coalesce dense_dim indices is_coalesced sparse_coo_tensor sparse_dim sparse_mask to_dense
        to_sparse values""",
    "*/test_*.py": """as_subclass astype data_ptr flush from_dlpack from_file from_numpy frombuffer get_device
        get_rng_state initial_seed is_set_to is_shared is_storage manual_seed numpy options result_type seed set_
        set_default_tensor_type set_printoptions set_rng_state share_memory_ storage to_device to_dlpack tobytes
        untyped_storage""",
    "ops/test_*.py": "get_float32_matmul_precision set_float32_matmul_precision typename",
    "nn/test_transformer.py": "nn.functional.multi_head_attention_forward",
    "nn/test_small_layers.py": "nn.functional.grouped_mm nn.functional.linear_cross_entropy",
    "cuda/test_*.py": "cpu cuda is_pinned pin_memory record_stream",
    "capi/*.py": "get_include",
}


def list_public_operators():
    lazy_loading.load_operators()
    entries = [*registry.functions.items(), *registry.methods.items()]
    for module in (ctensor.linalg, ctensor.fft, ctensor.special, ctensor.nn.functional):
        prefix = module.__name__.removeprefix("ctensor.")
        entries += [(f"{prefix}.{name}", getattr(module, name)) for name in module.__all__]
    return [(name, value) for name, value in entries if not name.startswith("_") and not isinstance(value, type)]


def test_every_operator_has_a_sample_call():
    operators = list_public_operators()
    tested_names = {
        *CALLS_BY_NAME,
        *(f"{name}_" for name in CALLS_BY_NAME),
        *" ".join(TESTED_ELSEWHERE.values()).split(),
    }
    covered_ids = {
        id(getattr(value, "definition", value)) for name, value in operators if name in tested_names
    }  # an alias has the same definition, so it is covered too
    assert len(operators) > 800
    assert [name for name, value in operators if id(getattr(value, "definition", value)) not in covered_ids] == []


@pytest.mark.parametrize("pattern", TESTED_ELSEWHERE)
def test_operator_without_sample_call_appears_in_another_test(pattern):
    paths = [path for path in (ROOT / "tests").glob(pattern) if path.name != Path(__file__).name]
    used_names = set(re.findall(r"\.(\w+)", "".join(path.read_text() for path in paths)))
    assert {name.rpartition(".")[2] for name in TESTED_ELSEWHERE[pattern].split()} - used_names == set()


def test_lazy_operators_load_on_use_and_are_all_listed():
    code = """if True:
        import sys, ctensor
        from ctensor._runtime import lazy_loading
        from ctensor._runtime.registry import functions, methods
        assert not set(lazy_loading.FUNCTIONS.values()) & set(sys.modules)
        initial_functions, initial_methods = set(functions), set(methods)
        assert ctensor.tensor([2, 1]).msort().tolist() == [1, 2] and ctensor.ones(1).is_meta is False
        assert ctensor.Tensor.erfinv(ctensor.zeros(())) == 0 and ctensor.hann_window(1) == 1
        lazy_loading.load_operators()
        assert set(functions) - initial_functions == set(lazy_loading.FUNCTIONS)
        assert set(methods) - initial_methods == set(lazy_loading.METHODS)
    """
    get_python_output(code)
