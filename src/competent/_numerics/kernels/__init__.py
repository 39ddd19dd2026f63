"""Numba kernels that several layers share: linear maps, trees, distances and neighbour search.

- ``jit``, ``simd``: the decorators that compile kernels, and portable vectors.
- ``lookup``, ``nonfinite``, ``softmax``: small shared routines.
- ``linear``, ``networks``, ``landmarks``: matrix products, perceptrons and radial basis functions.
- ``forest``: deep trees. ``boosted_trees``, ``feature_bins``, ``tree_sweep``: shallow ones.
- ``neighbor_index``, ``neighbor_search``, ``tile_scans``: exact nearest-neighbour search.

Every kernel is serial and releases the GIL; callers start the threads. A row's result never
depends on the other rows of its batch, which is why nothing here calls BLAS for a prediction.

Numba checks a signed index for a negative value on every access. The casts of indices to
``np.uint32`` and ``np.uint64`` in inner loops remove that check.
"""
