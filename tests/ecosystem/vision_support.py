"""What the cases of timm and torchvision share."""

import copy

import numpy as np
import torch


class BothModes(torch.nn.Module):
    """Run a model in evaluation mode, and a float64 copy of it in training mode.

    In float32, batch statistics amplify rounding errors until ReLU's gradient changes for some elements. The gradients
    of a deep model then differ by several percent even between PyTorch's own implementations.
    """

    def __init__(self, module):
        super().__init__()
        self.module, self.float64_module = module, copy.deepcopy(module).double()
        # The libraries' random weights differ by float32 rounding, whereas the noise that the worker adds is equal.
        for parameter in self.float64_module.parameters():
            if parameter.dim() > 1:
                torch.nn.init.zeros_(parameter)

    def forward(self, x):
        evaluation = self.module.eval()(x[:2])
        training = self.float64_module.train()(x.double())
        return {"evaluation": evaluation, "training": training, "buffers": dict(self.float64_module.named_buffers())}


def create_random_tensor(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))
