"""Devices, and which of them runs each op."""
