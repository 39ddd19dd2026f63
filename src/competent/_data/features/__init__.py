"""The feature encoding that all members of a preset pool share.

- ``encoder``: ``FeatureEncoder``, and the feature matrices of an ``EncodedTable``.
- ``dates``: calendar features.
- ``numeric``: robust standardization, soft clipping, whitening and PCA.
- ``categorical``: the levels of discrete columns, and the detection of integer codes.
- ``tfidf``, ``text``: TF-IDF of hashed terms, and which columns are encoded with it.
- ``sparse``: the sparse matrix of level indicators and TF-IDF weights.
- ``target_encoding``: levels as numbers for trees. It uses labels, so each fold has its own.
"""
