"""Products through dense blocks, against SciPy's."""

import numpy as np
import pytest
import scipy.sparse as sp

from cvxgraph.numerics.block_sparse import BlockSparseMatrix


def test_products_match_with_shuffled_blocks_that_share_columns():
    rng = np.random.default_rng(0)
    blocks = np.zeros((60, 30, 200))
    for block in blocks:
        block[:, rng.choice(200, 25, replace=False)] = rng.standard_normal((30, 25))
    others = sp.random_array((90, 200), density=0.125, rng=rng).toarray()
    A = sp.csr_array(rng.permutation(np.vstack([*blocks, others])))
    matrix, x, y = BlockSparseMatrix(A), rng.standard_normal(200), rng.standard_normal(1890)
    assert matrix.blocks.shape == (60, 30, 25)
    assert matrix.multiply(x) == pytest.approx(A @ x, abs=1e-12)
    assert matrix.multiply_transposed(y) == pytest.approx(y @ A, abs=1e-12)
