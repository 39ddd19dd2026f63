"""The cost that routing saves under a budget or a tolerance."""
