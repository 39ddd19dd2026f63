"""Tools that rewrite the generated sections of the manual."""
