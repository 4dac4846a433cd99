"""Graphs with regions: loops, branches and transforms, whose bodies are made of the ordinary steps.

builder.py     opens and closes bodies
steps.py       the random regions
models.py      steps for the bodies of simulations and recurrent networks
drawing.py     a whole graph from a seed
in_opweave.py  each region in opweave, with flat lists for its arguments and results
reference.py   the same in Python loops over the oracle's values
"""
