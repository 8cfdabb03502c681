"""Deferral and fusion of operators inside compiled functions. docs/architecture.md describes the design."""

import ctensor.cpu.fused  # noqa: F401  It registers the CPU's kernel.
