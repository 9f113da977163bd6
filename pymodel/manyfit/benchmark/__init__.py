"""Workloads that measure this machine, for `manyfit bench` and the comparisons in `bench/`."""
