"""DLPack capsules, under the names that PyTorch gives them here."""

from ctensor._interop.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
