// What a first visit opens on. The cursor starts at its end.

export const EXAMPLE = `"""Small number routines."""


def is_prime(n: int) -> bool:
    """Return whether n is a prime number."""
    if n < 2:
        return False
    return all(n % d for d in range(2, int(n**0.5) + 1))


def primes_up_to(limit: int) -> list[int]:
    """Return every prime up to limit, using the sieve of Eratosthenes."""`;
