"""The rows of `test_ops.py`, and what runs them."""

from op_tables import arithmetic, arrangement, routines
from op_tables.row import Row

ROWS: list[Row] = [*arithmetic.ROWS, *arrangement.ROWS, *routines.ROWS]
