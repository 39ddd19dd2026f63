"""Checks of the statistical guarantees, on simulated and on public data."""
