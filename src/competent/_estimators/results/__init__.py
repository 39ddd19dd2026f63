"""From a ``PredictionBatch`` to what ``decide`` and ``explain`` return."""
