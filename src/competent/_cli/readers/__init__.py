"""Readers of input files.

- ``formats`` opens a path with the reader of its format: ``delimited``, ``json_lines``,
  ``parquet``, ``workbook`` or ``arff``. ``options`` holds what the user declares about the file.
- ``table_source`` is what every reader returns: column names and unparsed Arrow batches.
- ``layout`` finds the header, ``column_names`` matches names, and ``row_numbers`` records every
  skipped row.
- ``training`` parses a file for ``fit``, with ``target``, ``labels`` and ``target_leakage``.
- ``scoring`` parses a file for ``predict``. ``prediction_columns`` reads recorded member outputs.
"""
