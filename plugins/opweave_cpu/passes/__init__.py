"""Rewrites of a program that suit it to the CPU, before it is lowered to nests."""
