"""The kinds of op that an author can declare, and what the engine derives from each."""
