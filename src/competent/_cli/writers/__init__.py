"""Writers of the results of ``predict``.

``output`` selects a writer by suffix and writes the file atomically. ``text`` has CSV, TSV and JSON
Lines, and ``workbook`` has Excel.
"""
