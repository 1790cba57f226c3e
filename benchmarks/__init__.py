"""Programs and tools that measure jitlens against NumPy."""
