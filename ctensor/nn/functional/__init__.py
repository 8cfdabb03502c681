"""The stateless functions that the layers call: `import ctensor.nn.functional as F`."""

from ctensor import sigmoid as sigmoid
from ctensor import tanh as tanh
from ctensor.nn.functional._activations import *
from ctensor.nn.functional._attention import *
from ctensor.nn.functional._convolution import *
from ctensor.nn.functional._ctc import *
from ctensor.nn.functional._distances import *
from ctensor.nn.functional._dropout import *
from ctensor.nn.functional._layers import *
from ctensor.nn.functional._linear import *
from ctensor.nn.functional._linear_cross_entropy import *
from ctensor.nn.functional._losses import *
from ctensor.nn.functional._margin_losses import *
from ctensor.nn.functional._multi_head import *
from ctensor.nn.functional._multi_head import _canonical_mask as _canonical_mask
from ctensor.nn.functional._multi_head import _none_or_dtype as _none_or_dtype
from ctensor.nn.functional._norms import *
from ctensor.nn.functional._pooling import *
from ctensor.nn.functional._upsampling import *
from ctensor.nn.functional._vision import *

__all__ = [name for name in dir() if not name.startswith("_")]
