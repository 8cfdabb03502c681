"""The module classes, each in the file that has its name in PyTorch."""

import typing as _typing

from ctensor.nn.modules._lazy_layers import *
from ctensor.nn.modules.activation import *
from ctensor.nn.modules.adaptive import *
from ctensor.nn.modules.batchnorm import *
from ctensor.nn.modules.channelshuffle import *
from ctensor.nn.modules.container import *
from ctensor.nn.modules.conv import *
from ctensor.nn.modules.distance import *
from ctensor.nn.modules.dropout import *
from ctensor.nn.modules.flatten import *
from ctensor.nn.modules.fold import *
from ctensor.nn.modules.instancenorm import *
from ctensor.nn.modules.linear import *
from ctensor.nn.modules.loss import *
from ctensor.nn.modules.module import Module as Module
from ctensor.nn.modules.normalization import *
from ctensor.nn.modules.padding import *
from ctensor.nn.modules.pixelshuffle import *
from ctensor.nn.modules.pooling import *
from ctensor.nn.modules.rnn import *
from ctensor.nn.modules.sparse import *
from ctensor.nn.modules.transformer import *
from ctensor.nn.modules.upsampling import *

if not _typing.TYPE_CHECKING:  # a type checker needs a literal list
    __all__ = [name for name in dir() if name[0].isupper()]  # not the submodules: `utils` would replace `nn.utils`
