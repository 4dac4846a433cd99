"""The compiler's intermediate representation: programs of primitives, and the loop nests that they become."""
