"""Runs PyTorch's own operator samples, `op_db`, through the backend, and compares with eager mode."""
