"""jitlens on a GPU beside plain CuPy, JAX and torch.compile. `scripts/gpu` runs it."""
