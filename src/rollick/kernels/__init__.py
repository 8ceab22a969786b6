"""Compiled kernels for x86 CPUs. Whatever they compute, PyTorch computes where they cannot be had."""
