"""Checks a step for NaN and infinity, and finds where they came from."""
