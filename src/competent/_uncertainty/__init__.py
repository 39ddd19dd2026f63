"""How far each prediction can be trusted, and the thresholds that give guarantees.

- ``calibration_set``, ``held_out``: the rows on which errors are counted, and their results.
- ``calibrator``: the protocol, from confidence signals to a calibrated confidence.
- ``confidence_bounds``, ``conformal``: upper confidence bounds and conformal quantiles.

Classification:

- ``classification_calibrator``, ``confidence_model``: the probability that a label is correct.
- ``class_probabilities``, ``decision_rule``: probabilities of all classes, and labels for a goal.
- ``selective_risk``, ``risk_control``: thresholds for ``max_error`` and for prediction sets.

Regression:

- ``regression_calibrator``, ``residual_scale``: the scale of each row's residual.
- ``conformal_intervals``, ``width_filter``: intervals, and their calibration under ``max_width``.

Distribution shift:

- ``ood/``, ``surrogate``: a score for each row, weighted by column importance.
- ``drift_statistics``, ``e_process``: sequential tests on a stream, for the monitor.
"""
