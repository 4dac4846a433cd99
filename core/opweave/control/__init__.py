"""The ops that hold regions: loops, branches and maps, each with its derivatives and its primitives."""
