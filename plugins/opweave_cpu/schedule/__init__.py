"""Decides when each kernel runs, which thread does what, and where each buffer lies."""
