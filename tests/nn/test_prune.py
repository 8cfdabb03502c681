"""`nn.utils.prune` against PyTorch's."""

import pytest
import torch
import torch.nn.utils.prune

import ctensor
from ctensor.nn.utils import prune
from tests.io.test_whole_modules import transfer_object
from tests.support.reference import assert_both_raise, assert_matches_torch, assert_results_close

CALLS = [
    "identity(m, 'weight')", "random_unstructured(m, 'weight', 0.3)", "random_unstructured(m, 'bias', 0)",
    "l1_unstructured(m, 'weight', 7)", "l1_unstructured(m, 'weight', 0.5, scores)",
    "random_structured(m, 'weight', 1, -3)", "ln_structured(m, 'weight', 0.4, 2, 0)",
    "ln_structured(m, 'weight', 1, float('inf'), 1, scores)", "custom_from_mask(m, 'weight', scores > 0)",
    "global_unstructured([(m, 'weight'), (m, 'bias')], L1Unstructured, {(m, 'weight'): scores}, amount=0.25)",
]  # fmt: skip


def create_namespace(library):
    library.manual_seed(0)
    return vars(library.nn.utils.prune) | {"m": library.nn.Conv2d(4, 5, 2), "scores": library.randn(5, 4, 2, 2)}


@pytest.mark.parametrize("first_call", ["None", CALLS[3], CALLS[6]])
@pytest.mark.parametrize("call", CALLS)
def test_pruning_matches_pytorch(first_call, call):
    def compute_results(library):
        namespace = create_namespace(library)
        module, functions = namespace["m"], library.nn.utils.prune
        eval(f"{first_call}, {call}", namespace)
        module(library.randn(1, 4, 3, 3)).square().sum().backward()
        results = [list(module.state_dict().items()), [p.grad for p in module.parameters()]]
        results.append([type(hook).__name__ for hook in module._forward_pre_hooks.values()])
        for hook in list(module._forward_pre_hooks.values()):
            functions.remove(module, hook._tensor_name)
        return results, list(module.state_dict().items()), functions.is_pruned(module)

    assert_matches_torch(compute_results, tolerance=1e-5)


def test_custom_method_receives_the_remaining_elements():
    class AlternateMethod(prune.BasePruningMethod):
        PRUNING_TYPE = "unstructured"

        def compute_mask(self, t, default_mask):
            return default_mask * (ctensor.arange(t.numel()).view(t.shape) % 2)

    module = ctensor.nn.Linear(8, 1)
    parameter = module.weight
    hooks = [AlternateMethod.apply(module, "weight") for _ in range(2)]
    assert module.weight_mask.tolist() == [[0, 0, 0, 1, 0, 0, 0, 1]] and hooks[1][0] is hooks[0]
    assert prune.is_pruned(ctensor.nn.Sequential(module)) and prune.remove(module, "weight").weight is parameter
    assert prune.L1Unstructured(1).prune(ctensor.tensor([3.0, -1, 2])).tolist() == [3, 0, 2]


@pytest.mark.parametrize("writer, reader", [(torch, ctensor), (ctensor, torch)])
def test_pruned_module_runs_in_the_other_library(writer, reader):
    eval(f"{CALLS[3]}, {CALLS[6]}", namespace := create_namespace(writer))
    modules = {writer: namespace["m"], reader: transfer_object(namespace["m"], writer, reader)}
    for library, module in modules.items():
        library.nn.utils.prune.l1_unstructured(module, "weight", 3)
    assert_results_close(*(modules[library](library.ones(4, 2, 2)) for library in (ctensor, torch)), 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        "l1_unstructured(m, 'weight', 81)", "l1_unstructured(m, 'weight', 1.5)", "l1_unstructured(m, 'weight', '1')",
        "l1_unstructured(m, 'weight', 1, scores[0])", "ln_structured(m, 'bias', 1, 2, 0)", "remove(m, 'bias')",
        "random_structured(m, 'weight', 1, 4)", "custom_from_mask(m, 'weight', scores[0])",
        "global_unstructured([(m, 'weight')], RandomStructured, amount=1)",
    ],
)  # fmt: skip
def test_invalid_pruning_raises_and_changes_nothing(call):
    assert_both_raise(lambda library: eval(call, create_namespace(library)))
    eval(CALLS[0], namespace := create_namespace(ctensor))
    with pytest.raises((AssertionError, IndexError, TypeError, ValueError)):
        eval(call, namespace)
    assert list(namespace["m"].state_dict()) == ["bias", "weight_orig", "weight_mask"]
    assert [type(hook) for hook in namespace["m"]._forward_pre_hooks.values()] == [prune.Identity]
