"""Kernels on sparse rows: lookups, edits, bitsets and top-k selection."""
