"""How fast the inspector shows a large graph, and what it costs the training."""
