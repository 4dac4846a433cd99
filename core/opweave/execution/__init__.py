"""Compiled functions: feeds in, a plan for their shapes, results out."""
