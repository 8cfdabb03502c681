"""Reductions, scans, norms and statistics."""
