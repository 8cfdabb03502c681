"""Modules, layers and losses."""

import sys as _sys

from ctensor.nn import attention as attention
from ctensor.nn import common_types as common_types
from ctensor.nn import functional as functional
from ctensor.nn import grad as grad
from ctensor.nn import init as init
from ctensor.nn import modules as modules
from ctensor.nn import parallel as parallel
from ctensor.nn import utils as utils
from ctensor.nn.modules import *
from ctensor.nn.parallel import DataParallel as DataParallel
from ctensor.nn.parameter import Buffer as Buffer
from ctensor.nn.parameter import Parameter as Parameter
from ctensor.nn.parameter import UninitializedBuffer as UninitializedBuffer
from ctensor.nn.parameter import UninitializedParameter as UninitializedParameter

# Pickles written by ctensor 0.1 name their classes under these paths.
_sys.modules.update(
    {
        "ctensor.nn.activations": modules.activation,
        "ctensor.nn.containers": modules.container,
        "ctensor.nn.layers": modules,
        "ctensor.nn.losses": modules.loss,
        "ctensor.nn.module": modules.module,
    }
)
