"""Out-of-distribution (OOD) detection: one score for each row, and the ``far`` flag it implies.

In reading order:

- ``detector``: ``OODDetector``, which combines the checks below, and the score's thresholds.
- ``column_ranges``: the range of each column, and how far a value lies outside it.
- ``unknown_values``: missing values and unseen categories.
- ``local_outliers``: rows that are in range, but in a low-density region.
- ``batch_warning``: a warning about columns that are unknown throughout a batch.
"""
