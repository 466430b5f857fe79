"""The ways in from PyTorch."""
