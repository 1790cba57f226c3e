"""A row is a line of NumPy code. The names in it say which arguments it gets: see `cases.SHAPES`."""

import ast
import cmath
import linecache
import math
import operator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.special

NAMESPACE = {"np": np, "math": math, "cmath": cmath, "operator": operator, "special": scipy.special}


@dataclass(frozen=True)
class Row:
    code: str  # statements, of which the last is the result
    kinds: str  # of the dtypes to try
    close: str  # kinds of results whose last bits, and sign of zero, the promise leaves open
    regrouped: bool  # whether it has a sum whose order the promise leaves open
    edges: bool  # whether to try NaN, infinities and the limits of the dtype

    @cached_property
    def names(self):
        return {node.id for node in ast.walk(ast.parse(self.code)) if isinstance(node, ast.Name)}

    def function(self, parameters, looped=False):
        """The row as a function with source, as a notebook cell would define it."""
        *statements, result = self.code.split("; ")
        body = [*statements, f"return {result}"]
        if looped:
            trip = [*statements, f"result = {result}", "if trip == 1: return result"]
            body = ["for trip in range(9):", *(f"    {line}" for line in trip)]
        lines = [f"def row({', '.join(parameters)}):\n", *(f"    {line}\n" for line in body)]
        file, namespace = f"<row {self.code}{' in a loop' * looped}>", {"__name__": "rows", **NAMESPACE}
        linecache.cache[file] = 0, None, lines, file
        exec(compile("".join(lines), file, "exec"), namespace)
        return namespace["row"]


def rows(text, kinds="biufc", *, close="", regrouped=False, edges=True, each=""):
    """A row for each line of `text`, and for each word of `each` in the place of `$`."""
    lines = [line.strip() for line in text.strip().splitlines()]
    codes = [line.replace("$", word) for line in lines for word in (each.split() if "$" in line else [""])]
    return [Row(code, kinds, "fc" if regrouped else close, regrouped, edges) for code in codes]
