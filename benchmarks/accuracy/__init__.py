"""Accuracy of the methods and of the default model, against peer libraries."""
