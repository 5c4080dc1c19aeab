"""Speed and memory. Run one as `python -m benchmarks.NAME`; docs/benchmarks.md has the figures."""
