"""Classification and regression: everything that differs between the two tasks.

- ``base``: the ``Task`` interface, which shared code calls instead of testing the task.
- ``classification``, ``regression``: its two implementations.
- ``labels``, ``regression_targets``: validation and encoding of the user's ``y``.
- ``inference``: choosing the task for a target.
- ``output_recording``: validating a member's output and writing it to ``Outputs``.
- ``scoring``: scikit-learn's scorers, applied to predictions that are already computed.
"""
