"""Recognizes the one assignment on which NumPy breaks its own rule, and so is no reference.

Overlapping operands are documented to act as if they were copied first. But `b[::2] = b[:3]`, between views of
one axis that step the same way by different amounts, reads elements that it has already overwritten.
"""

import ast
import contextlib
import warnings

import numpy as np

from .program import new_namespace


class _Smeared(BaseException):
    pass


class _Watched:
    def __init__(self, array):
        self.array = array

    def __setitem__(self, key, value):
        plain = isinstance(value, np.ndarray) and np.may_share_memory(self.array, value)
        target = self.array[key] if plain else None
        if plain and np.ndim(target) == 1 and value.shape == target.shape and value.strides != target.strides:
            documented = value.copy()
            self.array[key] = value
            if np.shares_memory(target, value) and target.tobytes() != documented.tobytes():
                raise _Smeared
        else:
            self.array[key] = value


def smears(program, call):
    """Whether plain NumPy gives other than the documented result somewhere in this call."""
    tree = ast.parse(program.source)
    for statement in [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]:
        for node in [node for target in statement.targets for node in ast.walk(target)]:
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
                node.value = ast.Call(ast.Name("watched", ast.Load()), [node.value], [])
    arguments = program.arguments(call)[0]
    names = new_namespace() | arguments | {"watched": _Watched}
    try:
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            exec(ast.unparse(tree), names)
            if not program.is_cell:
                names["program"](**arguments)
    except _Smeared:
        return True
    return False
