"""Times single ops, forward and with their gradients, against the best peer.

`cases` is the table, written over the primitives of `engines`. `rounds` has a `worker` for each engine time
the lines and take `fingerprints` of their results, and `report` prints them, worst first.
"""
