"""Loops and branches. Each is one kernel, which runs a small body in registers and a large one as a tape."""
