"""The experiments of the Tlasso and NGL papers. Run `python -m benchmarks.papers`."""
