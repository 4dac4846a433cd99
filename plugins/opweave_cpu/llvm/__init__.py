"""Builds LLVM IR, and turns it into machine code."""
