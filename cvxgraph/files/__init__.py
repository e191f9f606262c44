"""Read tables and arrays in common layouts and formats, and write files atomically."""

from cvxgraph.files.arrays import is_archive, read_array, read_tensor
from cvxgraph.files.read import read_groups, read_labels, read_table
from cvxgraph.files.write import atomic, check_writable, write_table

__all__ = [
    "atomic",
    "check_writable",
    "is_archive",
    "read_array",
    "read_groups",
    "read_labels",
    "read_table",
    "read_tensor",
    "write_table",
]
