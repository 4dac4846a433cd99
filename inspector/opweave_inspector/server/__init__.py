"""The HTTP side: routes, and the guard in front of them."""
