"""The flags of `ctensor.backends` that the GPU's kernels read. Their defaults are PyTorch's."""

import dataclasses

from ctensor._runtime.determinism import are_deterministic_algorithms_enabled


@dataclasses.dataclass
class CudnnFlags:
    enabled: bool = True
    benchmark: bool = False
    benchmark_limit: int = 10
    deterministic: bool = False
    allow_tf32: bool = True


cudnn_flags = CudnnFlags()
sdp_flags = {"flash": True, "math": True, "mem_efficient": True, "cudnn": True}


def requires_deterministic_cudnn() -> bool:
    """Return whether cuDNN may run only kernels whose result is the same in every run."""
    return cudnn_flags.deterministic or are_deterministic_algorithms_enabled()


def allows_cudnn_attention() -> bool:
    """Return whether attention may use cuDNN, which is also what a request for only other fused kernels gets."""
    requests_fused_kernel = not sdp_flags["math"] and (sdp_flags["flash"] or sdp_flags["mem_efficient"])
    return cudnn_flags.enabled and (sdp_flags["cudnn"] or requests_fused_kernel)
