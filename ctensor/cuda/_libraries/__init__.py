"""Bindings to NVIDIA's libraries, each of which is loaded on first use."""
