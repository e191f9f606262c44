"""Encode the user's node groups as integers."""

from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.frames import Labels, align_labels


def encode_groups(groups: Any, nodes: Labels) -> tuple[list[str], Array]:
    """The sorted group names, and each node's group index. Without groups, every index is 0."""
    if groups is None:
        return [], np.zeros(len(nodes), int)
    groups = align_labels(groups, nodes, "groups", positional=False)
    if len(groups) != len(nodes):
        raise ValueError(f"groups has {len(groups)} entries, but there are {len(nodes)} nodes.")
    texts = [str(group) for group in groups]
    names = sorted(set(texts), key=lambda name: (len(name) * name.isdigit(), name))  # 9 before 10
    return names, np.array([names.index(text) for text in texts])
