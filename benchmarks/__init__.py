"""Races attnc against the public attention kernels. Start with `python -m benchmarks.race --help`."""
