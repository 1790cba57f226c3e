"""Random whole programs, run with and without jitlens. `python -m tests.fuzz --help` tells how."""
