"""Backend availability and settings, as in `torch.backends`."""

import sys
from types import ModuleType

from ctensor.backends import cpu, cuda, cudnn, mha, mps

__all__ = ["cpu", "cuda", "cudnn", "mha", "mps"]


class _BackendsModule(ModuleType):
    @property
    def fp32_precision(self) -> str:
        """Return `cuda.matmul.fp32_precision`, or set both that and `cudnn.fp32_precision`."""
        return cuda.matmul.fp32_precision

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        cuda.matmul.fp32_precision = cudnn.fp32_precision = precision


sys.modules[__name__].__class__ = _BackendsModule
