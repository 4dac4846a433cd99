"""A differential fuzzer: random graphs, run by opweave and by NumPy in float64. See docs/testing.md.

graphs.py     a graph as plain data, which can be replayed on either side and printed as a script
steps.py      the random steps that graphs are made of
drawing.py    a whole graph from a seed
bounded.py    NumPy arrays with error bounds and gradients
reference.py  opweave's functions on those arrays
checking.py   both sides, compared
regions/      a second family of graphs, with loops, branches, vmap and jvp
"""
