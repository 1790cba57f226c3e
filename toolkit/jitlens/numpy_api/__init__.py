"""NumPy's functions in terms of ops. Importing this fills the tracer's registry of rules."""

from jitlens.numpy_api import arrays, creation, products, random, shapes, statistics, ufuncs  # noqa: F401

# A call into NumPy is the last resort for each function, so its rules have to come last.
from jitlens.numpy_api import library  # isort: skip

library.register()
