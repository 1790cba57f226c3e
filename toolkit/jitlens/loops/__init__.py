"""Kernels as loops over a small set of scalar instructions, from which machine code is printed."""
