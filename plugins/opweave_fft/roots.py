"""Roots of unity, and the factors of a length."""

import functools
import math
from typing import Any

import numpy as np

_QUARTER_TURNS = np.array([1, 1j, -1, -1j])


def roots_of_unity(powers: Any, n: int, *, inverse: bool) -> np.ndarray:
    """`exp(-2j * pi * powers / n)`, or its conjugate. Whole quarter turns are taken out, and are exact."""
    powers = np.asarray(powers, np.int64) % n
    quarters = (8 * powers + n) // (2 * n)
    found = np.exp((4 * powers - quarters * n) * (0.5j * np.pi / n)) * _QUARTER_TURNS[quarters % 4]
    return found if inverse else found.conj()


@functools.lru_cache(maxsize=1024)
def radices(n: int) -> tuple[int, ...]:
    """The odd primes of `n`, and then eights where they fit, though 4 and 4 beat 8 and 2. For 1 it is (1,).

    With the even ones last, no twiddle factor rounds the highest frequency.
    """
    odd, rest, prime = [], n // (n & -n), 3
    while rest > 1:
        prime = rest if prime * prime > rest else prime
        if rest % prime:
            prime += 2
        else:
            odd.append(prime)
            rest //= prime
    eights, twos = divmod((n & -n).bit_length() - 1, 3)
    even = [8] * (eights - 1) + [4, 4] if eights and twos == 1 else [8] * eights + [2**twos] * (twos > 0)
    return (*odd, *even) or (1,)


def divisors(n: int) -> list[int]:
    low = [d for d in range(1, math.isqrt(n) + 1) if n % d == 0]
    return sorted({*low, *(n // d for d in low)})
