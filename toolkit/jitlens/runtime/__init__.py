"""Runs code: options, the cache of compiled variants, and the Python that runs between regions."""
