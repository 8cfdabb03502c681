"""Metadata, conversion, storage and printing of tensors."""
