"""The benchmark sweep has a case for every operator that computes something."""

import importlib
import random
import warnings

import pytest

import ctensor
from tests.opinfo.test_coverage import TESTED_ELSEWHERE, list_public_operators
from tests.support.processes import ROOT

# Of the operators without an OpInfo sample call, only these compute. The others handle metadata, state or devices.
COMPUTING_OPERATORS = {"to_sparse", "to_dense", "coalesce", "sparse_mask", "nn.functional.linear_cross_entropy"}


@pytest.fixture
def sweep(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("sweep")


def test_sweep_has_a_case_for_every_computing_operator(sweep):
    module = sweep.sweep_opinfo_cases
    names = {*module.list_operator_names(), *(call.name for call in sweep.sweep_cases.OPERATOR_CALLS)}
    covered_ids = {id(module.get_definition(name)) for name in names}
    exempt_names = set(" ".join(TESTED_ELSEWHERE.values()).split()) - COMPUTING_OPERATORS
    operators = [(name, id(getattr(value, "definition", value))) for name, value in list_public_operators()]
    covered_ids |= {key for name, key in operators if name in exempt_names or module.METADATA_OPERATORS.fullmatch(name)}
    covered_names = {name for name, key in operators if key in covered_ids}
    covered_ids |= {key for name, key in operators if name.removesuffix("_") in covered_names}
    assert [name for name, key in operators if key not in covered_ids] == []


def test_sweep_cases_run_and_depend_only_on_the_seed(sweep, tmp_path):
    cases = list(sweep.generate_cases(0, ["tiny"], "", 1))
    assert len(cases) > 700
    assert set(sweep.generate_cases(0, ["tiny"], "^cum", 1)) < set(cases)
    for case in cases:
        with warnings.catch_warnings(action="ignore"):
            namespace = importlib.import_module("compare").make_namespace(ctensor, tmp_path)
            exec(f"{case.setup}\n{case.get_statement('ctensor')}", namespace)


@pytest.mark.parametrize("name", ["kron", "nn.functional.huber_loss", "linalg.vector_norm", "nn.functional.conv2d"])
def test_enlarged_call_has_about_the_requested_size(sweep, name):
    module = sweep.sweep_opinfo_cases
    call = module.CALLS_BY_NAME[name][0]
    dims, factor = module.choose_enlargement(random.Random(0), call, "float32", 50_000)
    assert 10_000 < module.count_elements(module.enlarge_call(call, dims, factor), "float32") < 150_000
