"""Loops and branches. Each is one kernel, which holds a small body in registers and runs a large one as a tape."""
