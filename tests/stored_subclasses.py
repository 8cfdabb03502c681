"""The user-defined classes and hooks that io/fixtures/0.1.1-modules.* refer to."""

import ctensor
from ctensor import nn


class UpdatedState(nn.Module):
    """Restores its state without the base class, which had no `__setstate__` in ctensor 0.1.1."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(ctensor.full((4,), 1.5))
        self.register_buffer("offset", ctensor.arange(4.0))

    def __setstate__(self, state):
        vars(self).update(state)

    def forward(self, input):
        return input * self.gain + self.offset


class AssignedState(UpdatedState):
    def __setstate__(self, state):
        for name, value in state.items():
            setattr(self, name, value)


class Scales(nn.ParameterList):
    def __setstate__(self, state):
        vars(self).update(state)

    def forward(self, input):
        for scale in self:
            input = input * scale
        return input


def add_one_to_output(module, args, kwargs, output):
    return output + 1


def double_input(module, args):
    return args[0] * 2
