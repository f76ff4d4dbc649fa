"""Fits the planner to measured times."""
