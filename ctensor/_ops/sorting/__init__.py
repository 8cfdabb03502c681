"""Sorting, selection and histograms."""
