"""Optimizers and learning-rate schedulers. Their state dicts are interchangeable with PyTorch's."""

import sys as _sys

from ctensor.optim import lr_scheduler, swa_utils
from ctensor.optim.adafactor import Adafactor
from ctensor.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam, SparseAdam
from ctensor.optim.adaptive import Adadelta, Adagrad, RMSprop, Rprop
from ctensor.optim.lbfgs import LBFGS
from ctensor.optim.muon import Muon
from ctensor.optim.optimizer import Optimizer
from ctensor.optim.sgd import ASGD, SGD

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam", "Optimizer",
    "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip

# PyTorch has a module for each optimizer, as in `from torch.optim.adamw import AdamW`.
_sys.modules.update(
    {
        f"{__name__}.{name}": _sys.modules[f"{__name__}.{module}"]
        for module, names in [
            ("adam", "adamax adamw nadam radam sparse_adam"),
            ("adaptive", "adadelta adagrad rmsprop rprop"),
            ("sgd", "asgd"),
        ]
        for name in names.split()
    }
)
