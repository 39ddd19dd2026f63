"""Row hashes keep the values that model files store, and deduplication by them is exact."""

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

from competent._data.hashing import deduplicate_rows, hash_group_labels, hash_rows
from competent._data.vocabulary import Vocabulary

ROWS = np.array([[1.5, 0, np.nan], [0, 0, 0]])


def test_hashes_equal_those_in_existing_model_files():
    assert hash_rows(ROWS).tolist() == [10749227263047430025, 1]
    assert hash_rows(["a b"]).tolist() == [189855801995562561]
    assert hash_group_labels(np.array([7])).tolist() == [639464881952108353]
    texts = np.array(["a b", "a b c d"], object)
    assert Vocabulary(texts).encode_column(texts).tolist() == [23175757079538.5, 1280990827616271.0]


def test_hash_ignores_sparsity_and_the_sign_of_zero_and_nan():
    assert_array_equal(hash_rows(sparse.csr_array(ROWS)), hash_rows(ROWS))
    assert_array_equal(hash_rows(-ROWS * [-1, 1, 1]), hash_rows(ROWS))


def test_group_hash_ignores_the_label_type():
    hashes = [hash_group_labels(np.array([label])).item() for label in (7, 7.0, "7")]
    assert len(set(hashes)) == 1


def test_deduplicated_rows_reconstruct_the_table_and_the_extra_arrays():
    rng = np.random.default_rng(0)
    table, extra = rng.integers(2, size=(2000, 3)).astype(float), rng.integers(2, size=2000)
    representatives, inverse = deduplicate_rows(table, lambda: [extra])
    assert len(representatives) == 16
    assert_array_equal(table[representatives][inverse], table)
    assert_array_equal(extra[representatives][inverse], extra)
    assert deduplicate_rows(rng.normal(size=(2000, 3))) is None
