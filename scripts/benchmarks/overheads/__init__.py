"""Measures the costs around a step: calls, starts, new shapes, memory, sharing the machine, large tables.

`measures` holds each to its target. Those that compare opweave with itself run a function of `worker`.
"""
