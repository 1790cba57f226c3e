"""The ops. Each has its NumPy meaning and effects, beside the function that works out its type."""
