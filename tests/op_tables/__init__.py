"""The rows of `test_ops.py`, and what runs them."""

from op_tables import arguments, arithmetic, arrangement, routines
from op_tables.row import Row

ROWS: list[Row] = [*arguments.ROWS, *arithmetic.ROWS, *arrangement.ROWS, *routines.ROWS]
