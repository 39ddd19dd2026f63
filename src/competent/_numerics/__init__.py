"""Arithmetic and small learners on plain arrays.

kernels/             Numba kernels: linear maps, trees, distances and neighbour search
scores               members' weights, supports and class scores
sampling             stratified folds, stratified samples and bootstrap counts
tuning               early stopping that does not bias out-of-fold predictions
stacking             combiners: greedy selection, logistic stacking, non-negative least squares
class_costs          cost-sensitive row weights and probabilities
softmax_regression   conditional logit, fitted by Newton's method
kernel_ridge         kernel ridge regression
oob_forest           extremely randomized trees with out-of-bag predictions
label_predictions    several models' predicted labels as one coded matrix
lightgbm_parser      LightGBM's text format
"""
