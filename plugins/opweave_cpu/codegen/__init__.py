"""Writes the LLVM IR of each kernel."""
