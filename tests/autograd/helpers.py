"""Constructors that the autograd tests share. `library` is ctensor or torch."""

import numpy as np


def make_leaf(library, *shape):
    return library.arange(1.0, 1 + int(np.prod(shape)), dtype=library.float64).reshape(shape).requires_grad_()


def make_function(library, forward, backward, **extra_methods):
    members = {"forward": forward, "backward": backward, **extra_methods}
    return type(
        "Custom", (library.autograd.Function,), {name: staticmethod(method) for name, method in members.items()}
    )
