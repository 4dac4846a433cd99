"""The graph as users write it: tensors, their shapes and where they came from."""
