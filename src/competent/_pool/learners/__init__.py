"""The learners of the preset pools. Each fits one member, as an operation of the inference graph.

- ``base``: the ``Learner`` interface, and the ``Problem`` and ``Fold`` that it is given.
- ``objectives``: what differs between classification and regression.
- ``linear``, ``boosting``, ``forest``, ``network``, ``kernel_ridge``: one model family each.
- ``estimator``: a learner from any scikit-learn estimator that has a converter.
- ``log_target``, ``temperature_scaling``: transforms of a learner's target and of its scores.
- ``portfolio``: the learners of the default pool, in order.
- ``presets``: the learners of every preset, by name.

To add a learner, subclass ``Learner`` in a new module here and list it in ``portfolio``.
"""
