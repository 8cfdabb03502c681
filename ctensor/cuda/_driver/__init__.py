"""Contexts, streams, events and memory, over the CUDA driver API."""
