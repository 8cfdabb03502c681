"""ctensor, under the name `torch`. This directory is on `sys.path` only after `ctensor.install_as_torch()`."""

from ctensor._compat.alias import initialize_torch_module as _initialize_torch_module

_initialize_torch_module()
