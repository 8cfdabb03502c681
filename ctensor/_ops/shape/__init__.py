"""Operators that view, join or rearrange tensors."""
