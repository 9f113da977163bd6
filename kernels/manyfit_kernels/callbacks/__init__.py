"""The C kernels inside JAX programs. Loaded only when one of them is given a tracer."""
