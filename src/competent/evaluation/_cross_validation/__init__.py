"""Cross-validation of members, baselines and methods on shared splits.

- ``contenders``: which methods and baselines are compared
- ``strategies``: the steps that differ between classification and regression
- ``prediction``: all contenders' predictions for a chunk of test rows
- ``baselines``: the best member, the best constant and the oracle
- ``fold``: fitting and scoring on one split
- ``runner``: the loop over the splits
"""
