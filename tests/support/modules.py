"""Build a module from one expression in ctensor and in PyTorch, and compare the two."""

from tests.support.reference import assert_matches_torch


def build_module(library, expression):
    """Evaluate `expression`, such as "Linear(4, 3)", from a fixed seed. In it, `T` is the library."""
    library.manual_seed(1)
    return eval(expression, vars(library.nn) | {"T": library})


def describe_module(module):
    return [list(module.state_dict()), list(module.state_dict().values()), repr(module)]


def flatten_tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in flatten_tensors(item)]
    return [] if value is None else [value]


def assert_module_matches_torch(expression, *arrays, call=lambda module, *inputs: module(*inputs), tolerance=1e-4):
    """Compare the outputs and gradients of two training steps and one in evaluation mode, then the state and repr."""

    def run_module(library, *inputs):
        module, results = build_module(library, expression), []
        leaves = [*(x.requires_grad_() for x in inputs if x.is_floating_point()), *module.parameters()]
        for training in (True, True, False):
            outputs = flatten_tensors(call(module.train(training), *(x.clone() for x in inputs)))
            loss = sum((output * output.detach().cos()).sum() for output in outputs if output.requires_grad)
            results += [outputs, library.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)]
        return results, describe_module(module)

    assert_matches_torch(run_module, *arrays, tolerance=tolerance)
