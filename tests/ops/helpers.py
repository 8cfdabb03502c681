"""Constants and helper functions that several operator test modules share."""

# Row lengths around the vector widths and block sizes of the kernels.
BOUNDARY_LENGTHS = [*range(1, 20), 31, 32, 33, 47, 63, 64, 65, 127, 128, 129, 399, 400, 513, 4097]


def make_derivative_function(function):
    """Return a function that computes first and second derivatives of `function` in fixed directions."""

    def compute_weighted_sum(library, tensor):
        weights = library.linspace(0.5, 2, tensor.numel(), dtype=library.float64).reshape(tensor.shape)
        return (tensor * weights * (1 + 2j)).real.sum()

    def compute_gradients(library, total, inputs, **kwargs):
        grads = [None] * len(inputs)
        if total.requires_grad:
            grads = library.autograd.grad(total, inputs, allow_unused=True, **kwargs)
        return [library.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, grads, strict=True)]

    def compute_results(library, *inputs):
        inputs = [x.requires_grad_() for x in inputs]
        result = function(library, *inputs)
        first_order_grads = compute_gradients(
            library, compute_weighted_sum(library, result * result), inputs, create_graph=True
        )
        return first_order_grads + compute_gradients(
            library, sum(compute_weighted_sum(library, grad) for grad in first_order_grads), inputs
        )

    return compute_results
