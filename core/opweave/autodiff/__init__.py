"""Gradients, built from ops and therefore of any order."""
