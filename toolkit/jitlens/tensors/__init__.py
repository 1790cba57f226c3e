"""Tensors and what is built on them: eager ops, graphs and sessions, datasets and outside calls."""

from jitlens.tensors import tensor, traced  # noqa: F401  (`traced` registers rules)
