"""What featscope costs. Run `python -m benchmarks` from the top of the repository."""
