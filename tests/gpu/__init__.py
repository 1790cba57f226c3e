"""Tests of the GPU path. They use a GPU if there is one, and otherwise the emulation beside them."""
