"""Prints regions as LLVM IR, and loads them as functions that Python calls directly."""
