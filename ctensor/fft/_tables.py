"""The factorizations and the tables of the CPU's Fourier transforms. Tables are computed in double precision."""

import functools
import math

import numpy as np

MAX_RADIX = 200  # Bluestein's algorithm is faster for a larger prime factor
_SMALL_PRIMES = [p for p in range(2, MAX_RADIX) if all(p % q for q in range(2, math.isqrt(p) + 1))]
_QUARTER_TURNS = np.array([1, -1j, -1, 1j])


def compute_roots(exponents: np.ndarray, size: int) -> np.ndarray:
    """Return `exp(-2j * pi * exponents / size)`. Reducing the angles in integers keeps the error within 1 ulp."""
    quarters = (8 * exponents + size) // (2 * size)
    return np.exp((4 * exponents - quarters * size) * (-0.5j * np.pi / size)) * _QUARTER_TURNS[quarters & 3]


def find_prime_factors(size: int) -> list[int] | None:
    """Return the prime factors of `size` in ascending order, or None if one exceeds `MAX_RADIX`."""
    factors = []
    for prime in _SMALL_PRIMES:
        while size % prime == 0:
            factors.append(prime)
            size //= prime
    return factors if size == 1 else None


def choose_radices(factors: list[int]) -> list[int]:
    """Return the radix of each stage. The first stage has no twiddle factors, so it takes the largest radix."""
    eight_count, remainder = divmod(factors.count(2), 3)
    if remainder == 1 and eight_count:
        even_radices = [8] * (eight_count - 1) + [4, 4]
    else:
        even_radices = [8] * eight_count + [2**remainder] * bool(remainder)
    return sorted(even_radices + [factor for factor in factors if factor != 2], reverse=True)


def choose_padded_size(size: int) -> int:
    """Return a length with small factors for the convolution in Bluestein's algorithm."""
    return min(odd << ((2 * size - 2) // odd).bit_length() for odd in (1, 3, 5, 7, 9, 15, 25))


@functools.lru_cache(256)
def choose_row_count(size: int, lane_count: int) -> int:
    """Return the number of rows of the matrix as which a long signal is transformed, or 0 if a factor is too large."""
    if (factors := find_prime_factors(size)) is None:
        return 0
    divisors = {1}
    for factor in factors:
        divisors |= {divisor * factor for divisor in divisors}

    def estimate_cost(row_count: int) -> float:
        sides = row_count, size // row_count
        return sum(
            (-(-count // lane_count) * lane_count + 2 * bool(count % lane_count)) * length * (4 + math.log2(length))
            for count, length in (sides, sides[::-1])
        ) * (1 + abs(math.log2(sides[0] / sides[1])) / 50)

    return min(sorted(divisors), key=estimate_cost)


def compute_input_order(radices: list[int]) -> np.ndarray:
    """Return the digit-reversed index of each element."""
    order = np.zeros(1, np.int32)
    for radix in radices:
        order = (order[:, None] + len(order) * np.arange(radix, dtype=np.int32)).ravel()
    return order


def compute_stage_twiddles(radix: int, span: int) -> np.ndarray:
    """Return the factors of inputs 1 to `radix - 1` of each butterfly."""
    return compute_roots(np.outer(np.arange(span), np.arange(1, radix)), radix * span)


def compute_butterfly_roots(radix: int) -> np.ndarray:
    """Return the conjugated upper left quarter of an odd radix's transform matrix, with pairs of rows interleaved."""
    inputs, outputs = np.arange(1, radix // 2 + 1), np.arange(1, (radix + 2) // 4 * 2 + 1)
    return compute_roots(-outputs.reshape(-1, 1, 2) * inputs[:, None], radix)


def compute_real_twiddles(length: int, sign: int) -> np.ndarray:
    """Return the factors that relate the spectrum of a real signal to that of its pairs, for a `sign` of 1 or -1."""
    return -1j * sign * compute_roots(sign * np.arange(length // 4 + 1), length)


def compute_matrix_twiddles(size: int, row_count: int, lane_count: int, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two factors of the twiddle of element (row, column): by `column % lane_count`, and by the rest.

    The first table has the real parts of each row, and then its imaginary parts.
    """
    rows = sign * np.arange(row_count)
    lane_factors = compute_roots(np.outer(rows, np.arange(lane_count)), size)
    group_factors = compute_roots(np.outer(np.arange(0, size // row_count, lane_count), rows), size)
    return np.stack([lane_factors.real, lane_factors.imag], 1), group_factors


def compute_chirp(size: int, padded_size: int, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Bluestein's chirp, and the spectrum of the filter, divided by `padded_size`."""
    chirp = compute_roots(sign * (np.arange(size) ** 2 % (2 * size)), 2 * size)
    taps = np.zeros(padded_size, complex)
    taps[:size], taps[padded_size - size + 1 :] = chirp.conj(), chirp[:0:-1].conj()
    return chirp, np.fft.fft(taps, norm="forward")
