"""Graph optimizations: one file for each pass, and the pipeline as a list."""
