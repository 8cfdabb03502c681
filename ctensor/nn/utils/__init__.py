"""Functions that operate on modules and their parameters."""

from ctensor.nn.utils import parametrizations as parametrizations
from ctensor.nn.utils import parametrize as parametrize
from ctensor.nn.utils import prune as prune
from ctensor.nn.utils import rnn as rnn
from ctensor.nn.utils import stateless as stateless
from ctensor.nn.utils.clip_grad import *
from ctensor.nn.utils.convert_parameters import *
from ctensor.nn.utils.fusion import *
from ctensor.nn.utils.init import *
from ctensor.nn.utils.memory_format import *
from ctensor.nn.utils.spectral_norm import remove_spectral_norm as remove_spectral_norm
from ctensor.nn.utils.spectral_norm import spectral_norm as spectral_norm
from ctensor.nn.utils.weight_norm import remove_weight_norm as remove_weight_norm
from ctensor.nn.utils.weight_norm import weight_norm as weight_norm
