"""Where the boxes of a view go, as Graphviz decides in a process of its own."""
