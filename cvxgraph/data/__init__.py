"""Validation of tables and tensors, and the statistics that models read."""
