"""The user's input and the members' outputs, in the forms that the other layers use.

- ``containers``: row and column access for arrays, data frames, sparse matrices and records.
- ``column_types``: the column types, and conversion of typed columns to Arrow and to floats.
- ``parsing``: inference of column types and formats, and parsing of strings.
- ``categories``, ``vocabulary``: encoders for category columns and text columns.
- ``schema``: the columns seen at fit, and the encoding of any input as a float matrix.
- ``record_encoder``: the schema's fast path for a few records.
- ``input_dtypes``: restores the frame library and dtypes of fit for the user's own members.
- ``table``: one call's input with its encoded values.
- ``coordinates``: standardization and one-hot encoding for distances.
- ``features``: ``FeatureEncoder``, the preprocessing that the preset pools share.
- ``hashing``: all row hashes, and deduplication by them.
- ``duplicates``: statistical tests that tell copied rows from rows that are equal by chance.
- ``dependence_groups``: the rows that count as one observation in folds and bounds.
- ``row_order``: a canonical order of rows.
- ``labelled_rows``: array helpers for sorting and concatenating evidence rows.
- ``tasks``: what differs between classification and regression.
- ``outputs``, ``billing``: lazily computed member outputs, and the count of billed calls.
"""
