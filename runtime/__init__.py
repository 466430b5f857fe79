"""Compiles, caches, loads and launches what was emitted."""
