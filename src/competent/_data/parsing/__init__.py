"""Inference of column types and formats, and parsing of strings, for frames and files alike.

- ``type_inference``: the driver, which infers the types and formats of a whole table.
- ``type_detection``: the type of one column, from its values.
- ``free_text``, ``identifiers``, ``vectors``: the tests for those three kinds of column.
- ``format_inference``: a column's decimal mark, unit and date order.
- ``options``: the inferred formats, as a model stores them.
- ``column_parser``: parses a column under its stored format.
- ``strings``, ``numbers``, ``dates``: the string operations that these modules share.

Whole columns are processed by Arrow's compute functions, whose regular expressions are RE2's.
"""
