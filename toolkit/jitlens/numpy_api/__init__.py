"""NumPy's functions in terms of ops. Importing this fills the tracer's registry of rules."""

from jitlens.numpy_api import (  # noqa: F401
    arrays,
    complex_math,
    creation,
    histograms,
    joining,
    linear_systems,
    picking,
    pointwise,
    products,
    random,
    searching,
    shapes,
    statistics,
    ufuncs,
    windows,
)

# A call into NumPy is the last resort for each function, so its rules have to come last.
from jitlens.numpy_api import library  # isort: skip

library.register()
