"""Reproductions of the experiments of paper A and paper B."""
