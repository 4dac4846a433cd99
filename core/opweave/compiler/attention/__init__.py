"""Computes attention a block of queries at a time, however it is spelled, and stores no matrix of scores."""
