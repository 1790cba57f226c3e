"""Datasets, their iterators and optionals: eager, in compiled functions and in graphs."""

from jitlens.tensors.datasets import pipelines  # noqa: F401  (it and what it imports register rules)
from jitlens.tensors.datasets.dataset import Dataset, Iterator, Optional

__all__ = ["Dataset", "Iterator", "Optional"]
