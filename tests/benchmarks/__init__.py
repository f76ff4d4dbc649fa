"""The benchmark commands run to their end, and their checks and statistics can be trusted."""
