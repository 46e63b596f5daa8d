"""Writes the constants, polynomials and tables of the float64 functions (rule 7) as a Python module.

Every bit of the output is part of the numerical contract. This script records how it was derived.
"""

import functools
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from make_coefficients import Curve, Real, chebyshev_nodes, fit, of_square, over_x, pair
from mpmath import mp

MODULE = Path(__file__).parent.parent / "oxfuse/ops/float64/coefficients.py"

# A 64th of an ulp. A power multiplies the error of its logarithm by up to 745, which costs 10 bits more.
BITS = 59
POWER_BITS = 70

PREAMBLE = '''\
"""Written by scripts/make_float64_coefficients.py. Changing a digit changes users' digests."""

from oxfuse.ops.float64.pairs import Pair, Polynomial

# fmt: off'''


def shortest_fit(curve: Curve, low: Real, high: Real, bits: int, weight: Curve | None = None) -> list[Real]:
    """The fewest terms whose weighted error, by default the relative one, is below 2^-bits."""
    curve = functools.cache(curve)
    weight = functools.cache(weight or (lambda x: 1 / curve(x)))
    nodes, checks = chebyshev_nodes(low, high, 64), [low, *chebyshev_nodes(low, high, 255), high]
    for count in range(6, 32):
        terms = fit(curve, nodes, count, weight)
        errors = (weight(x) * (mp.fdot(terms, (x**i for i in range(count))) - curve(x)) for x in checks)
        if all(abs(error) < mp.ldexp(1, -bits) for error in errors):
            return terms
    raise ArithmeticError("no short polynomial fits")


def floats(values: Iterable[Real]) -> str:
    return ", ".join(repr(float(value)) for value in values)


def rows(values: Iterable[Real]) -> str:
    return textwrap.indent(textwrap.fill(floats(values) + ",", 100), " " * 8)


def polynomial(name: str, comment: str, terms: Sequence[Real], pairs: int) -> str:
    leading = "".join(f"        Pair({floats(pair(term))}),\n" for term in terms[:pairs])
    body = f"    leading=(\n{leading}    ),\n    rest=(\n{rows(terms[pairs:])}\n    ),\n"
    return f"# {comment}\n{name} = Polynomial(\n{body})"


def two_over_pi() -> str:
    with mp.workprec(1400):
        rests = [mp.fmod(mp.ldexp(2 / mp.pi, 32 * row), 2**21) for row in range(31)]
        pieces = []
        for _ in range(4):
            pieces.append([float(rest) for rest in rests])
            rests = [rest - piece for rest, piece in zip(rests, pieces[-1])]
    body = "".join(f"    (\n{rows(piece)}\n    ),\n" for piece in pieces)
    return f"# Entry i of the four pieces adds up to (2^(32 i) * 2 / pi) mod 2^21.\nTWO_OVER_PI = (\n{body})"


def sections() -> list[str]:
    constants = {"LN_2": +mp.ln2, "LOG2_E": 1 / mp.ln2, "HALF_PI": mp.pi / 2}
    # Each range has a margin for the rounding of the reduction before it.
    exp_range, log_range, turn_range = mp.mpf(0.3466), mp.mpf(0.1716) ** 2, mp.mpf(0.5001) ** 2
    zero, quarter = mp.mpf(0), mp.mpf(0.25)
    log = of_square(lambda s: 2 * mp.atanh(s))
    return [
        PREAMBLE,
        "\n".join(f"{name} = Pair({floats(pair(value))})" for name, value in constants.items()),
        polynomial(
            "EXP",
            "exp(r) for |r| <= ln(2) / 2. It is 1 + r * q(r), so that exp(r) - 1 is as accurate.",
            [1, *shortest_fit(over_x(mp.expm1), -exp_range, exp_range, BITS)],
            pairs=3,
        ),
        polynomial(
            "LOG",
            "2 atanh(s) / s in s^2, for |s| <= 3 - 2 sqrt(2).",
            shortest_fit(log, zero, log_range, BITS),
            pairs=1,
        ),
        polynomial(
            "LONG_LOG",
            f"The same to {POWER_BITS} bits.",
            shortest_fit(log, zero, log_range, POWER_BITS),
            pairs=3,
        ),
        polynomial(
            "SIN",
            "sin(r pi / 2) / r in r^2, for |r| <= 1/2.",
            shortest_fit(of_square(lambda r: mp.sinpi(r / 2)), zero, turn_range, BITS),
            pairs=2,
        ),
        polynomial(
            "COS",
            "cos(r pi / 2) in r^2, for |r| <= 1/2.",
            shortest_fit(lambda square: mp.cospi(mp.sqrt(square) / 2), zero, turn_range, BITS),
            pairs=2,
        ),
        polynomial(
            "ASIN",
            "asin(t) / t in t^2, for |t| <= 1/2.",
            shortest_fit(of_square(mp.asin), zero, quarter, BITS),
            pairs=2,
        ),
        polynomial(
            "ATAN",
            "atan(t) / t in t^2, for |t| <= 1/2.",
            shortest_fit(of_square(mp.atan), zero, quarter, BITS),
            pairs=2,
        ),
        polynomial(
            "ERF",
            "erf(x) / x in x^2, for |x| <= 1.",
            shortest_fit(of_square(mp.erf), zero, mp.mpf(1), BITS),
            pairs=3,
        ),
        polynomial(
            "LOG_ERFC",
            "log(erfc(1 + t)) for 0 <= t <= 5, only as accurate as 1 - erfc needs.",
            shortest_fit(lambda t: mp.log(mp.erfc(1 + t)), zero, mp.mpf(5), BITS, lambda t: mp.erfc(1 + t)),
            pairs=2,
        ),
        two_over_pi(),
    ]


if __name__ == "__main__":
    mp.prec = 600
    MODULE.write_text("\n\n".join(sections()) + "\n")
