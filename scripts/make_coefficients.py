"""Writes the constants, polynomials and tables of the float32 functions (rule 6) as C headers."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from mpmath import mp

FOLDER = Path(__file__).parent.parent / "oxfuse/_kernels/simd/functions"

Real: TypeAlias = Any  # mpmath has no annotations
Curve: TypeAlias = Callable[[Real], Real]

# The estimates promise 38 bits. A polynomial leaves room for the formula around it; erf has none.
POLYNOMIAL_BITS = 39.5
ERF_BITS = 38.2
ERF_LIMIT = 4
ERF_STEPS = 128
# Two AVX-512 registers hold this many float32s, and one instruction looks them up.
REGISTER_ROWS = 32

PREAMBLE = """\
/* Written by scripts/make_coefficients.py. Polynomials start at the constant term, and an error is
 * the largest relative one. A pair is a float64 and the rest of the true value. */
#ifndef OXFUSE_COEFFICIENTS_H
#define OXFUSE_COEFFICIENTS_H

/* A device compiler defines this to put the constants in its own memory. */
#ifndef COEFFICIENT
#define COEFFICIENT static const double
#endif"""


def chebyshev_nodes(low: Real, high: Real, count: int) -> list[Real]:
    """The points at which interpolation comes close to the best polynomial."""
    return [(low + high + (high - low) * mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]


def fit(curve: Curve, nodes: Sequence[Real], count: int, weight: Curve = lambda x: 1) -> list[Real]:
    """The `count` unrounded terms with the least sum of squared, weighted errors at the nodes."""
    powers = mp.matrix([[weight(node) * node**i for i in range(count)] for node in nodes])
    return list(mp.lu_solve(powers, [weight(node) * curve(node) for node in nodes]))


def interpolate(curve: Curve, nodes: Sequence[Real]) -> list[float]:
    return [float(term) for term in fit(curve, nodes, len(nodes))]


def accurate_bits(curve: Curve, terms: Sequence[float], low: Real, high: Real) -> float:
    """The accuracy at the worst of many points, which include those where the error should peak."""
    steps = 16 * len(terms)
    points = [(low + high + (high - low) * mp.cospi(mp.mpf(i) / steps)) / 2 for i in range(steps + 1)]
    worst = max(abs(sum(term * x**i for i, term in enumerate(terms)) / curve(x) - 1) for x in points)
    return float(-mp.log(worst, 2))


def over_x(function: Curve) -> Curve:
    """function(x) / x, continued to zero."""
    tiny = mp.mpf(2) ** -200
    return lambda x: function(x or tiny) / (x or tiny)


def of_square(function: Curve) -> Curve:
    """An odd function(x) / x, as a curve in x * x."""
    return lambda square: over_x(function)(mp.sqrt(square))


def literals(values: Iterable[Real]) -> str:
    return ", ".join(float(value).hex() for value in values)


def pair(value: Real) -> list[float]:
    return [float(value), float(value - float(value))]


def table(name: str, comment: str, rows: Sequence[Sequence[Real]]) -> str:
    lines = "".join(f"    {{{literals(row)}}},\n" for row in rows)
    shape = f"[{len(rows)}][{len(rows[0])}]"
    return f"/* {comment} */\nCOEFFICIENT {name}{shape} __attribute__((aligned(32))) = {{\n{lines}}};"


def polynomial(name: str, comment: str, curve: Curve, low: Real, high: Real) -> str:
    """The shortest polynomial that is accurate enough."""
    for count in range(2, 20):
        terms = interpolate(curve, chebyshev_nodes(low, high, count))
        bits = accurate_bits(curve, terms, low, high)
        if bits >= POLYNOMIAL_BITS:
            lines = textwrap.indent(textwrap.fill(literals(terms), 100), "    ")
            return f"/* {comment}. Error 2^-{bits:.1f}. */\nCOEFFICIENT {name}[] = {{\n{lines},\n}};"
    raise ArithmeticError(f"no short polynomial fits {name}")


def erf_cubics() -> str:
    curve, half = over_x(mp.erf), mp.mpf(1) / (2 * ERF_STEPS)
    rows, worst = [], float("inf")
    for i in range(ERF_LIMIT * ERF_STEPS + 1):
        low, high = max(2 * i - 1, 0) * half, (2 * i + 1) * half
        # The first row is exact at zero, for the sake of subnormal results.
        nodes = chebyshev_nodes(low, high, 4) if i else [low, high / 4, high * 3 / 4, high]
        rows.append(interpolate(curve, nodes))
        worst = min(worst, accurate_bits(curve, rows[-1], low, high))
    if worst < ERF_BITS:
        raise ArithmeticError(f"the cubics of erf reach only {worst:.1f} bits")
    return table("ERF_CUBICS", f"Row i: erf(x) / x around i / ERF_STEPS. Error 2^-{worst:.1f}.", rows)


def inverse_pi_pieces(row: int) -> list[Real]:
    """1 / pi, less the bits whose product with a float32 of exponent 8 * row - 7 or more is even."""
    weight = mp.mpf(2) ** min(-1, 1 + 23 - (8 * row - 7))
    rest, pieces = mp.fmod(1 / mp.pi, weight), []
    for _ in range(3):
        weight /= 2**29  # with the 24 bits of a float32, that fills a float64
        pieces.append(mp.floor(rest / weight) * weight)
        rest -= pieces[-1]
    return [*pieces, rest]


def sections() -> list[str]:
    half, tan_pi_8 = mp.mpf(0.5), mp.tan(mp.pi / 8)
    scalars = {"LOG2_E": 1 / mp.ln2, "SQRT_HALF": mp.sqrt(half), "TAN_PI_8": tan_pi_8}
    pairs = {"LN_2": +mp.ln2, "PI": +mp.pi}
    erf_terms = [2 / mp.sqrt(mp.pi) * (-1) ** n / (mp.factorial(n) * (2 * n + 1)) for n in range(89)]
    return [
        PREAMBLE,
        "\n".join(f"#define {name} {literals([value])}" for name, value in scalars.items()),
        f"#define ERF_LIMIT {ERF_LIMIT}\n#define ERF_STEPS {ERF_STEPS}",
        "\n".join(f"COEFFICIENT {name}[2] = {{{literals(pair(value))}}};" for name, value in pairs.items()),
        polynomial("EXP2", "2^r for |r| <= 1/2", lambda r: 2**r, -half, half),
        polynomial("EXP2M1", "(2^r - 1) / r for |r| <= 1/2", over_x(lambda r: 2**r - 1), -half, half),
        polynomial(
            "LOG2",
            "2 atanh(s) / (s ln 2) in s^2, for |s| <= 3 - 2 sqrt(2)",
            of_square(lambda s: 2 * mp.atanh(s) / mp.ln2),
            0,
            (3 - 2 * mp.sqrt(2)) ** 2,
        ),
        polynomial("SIN_PI", "sin(pi r) / r in r^2, for |r| <= 0.501", of_square(mp.sinpi), 0, 0.501**2),
        polynomial("ATAN", "atan(t) / t in t^2, for |t| <= tan(pi / 8)", of_square(mp.atan), 0, tan_pi_8**2),
        table(
            "INVERSE_PI",
            "Row i: the bits of 1 / pi that matter to exponents 8i - 7 to 8i, as 29 + 29 + 29 + 53.",
            [inverse_pi_pieces(row) for row in range(17)],
        ),
        table("INVERSE_FACTORIALS", "1 / n! as pairs.", [pair(1 / mp.factorial(n)) for n in range(34)]),
        table("ERF_SERIES", "The Taylor series of erf(x) / x in x^2, as pairs.", list(map(pair, erf_terms))),
        erf_cubics(),
        "#endif\n",
    ]


def single(value: Real) -> float:
    return float(np.float32(value))


def single_pair(value: Real) -> list[float]:
    return [single(value), single(value - single(value))]


def register_table(name: str, comment: str, rows: Sequence[Sequence[float]]) -> str:
    columns = ["{" + ", ".join(re.sub("0*p", "p", x.hex()) for x in column) + "}," for column in zip(*rows)]
    lines = "\n".join(
        textwrap.fill(column, 110, initial_indent="    ", subsequent_indent="     ") for column in columns
    )
    shape = f"[{len(columns)}][{len(rows)}]"
    return (
        f"/* {comment} */\nstatic const float {name}{shape} __attribute__((aligned(64))) = {{\n{lines}\n}};"
    )


def odd_row(curve: Curve, centre: Real, low: Real, high: Real, degree: int) -> list[float]:
    """An odd function around a centre. Each term is rounded before the rest are fitted, to make up for it."""
    nodes = chebyshev_nodes(low if centre else 0, high, 24)
    left = {d: curve(centre + d) for d in nodes}
    terms = {0: [0.0, 0.0]}
    powers = [*range(2, degree + 1), 1, *([0] if centre else [])]
    while powers:
        weight = {d: 1 / curve(centre + d) for d in nodes}
        system = mp.matrix([[d**n * weight[d] for n in powers] for d in nodes])
        term, n = mp.lu_solve(system, [left[d] * weight[d] for d in nodes])[0], powers.pop(0)
        terms[n] = single_pair(term) if n < 2 else [single(term)]
        left = {d: rest - mp.fsum(terms[n]) * d**n for d, rest in left.items()}
    return [part for n in sorted(terms) for part in terms[n]]


def erf_row(i: int) -> list[float]:
    return odd_row(mp.erf, mp.mpf(i) / 8, -mp.mpf(1) / 16, mp.mpf(1) / 16, 6)


def tanh_row(i: int) -> list[float]:
    def centre(step: int) -> Real:
        return mp.mpf(2) ** (step // 8) * (8 + step % 8) / 8 - 1

    step = (i + 8) % REGISTER_ROWS  # The leading bits of 1.0 end in 24.
    before, at, after = map(centre, (step - 1, step, step + 1))
    return odd_row(mp.tanh, at, (before - at) / 2, (after - at) / 2, 7)


def pair_sections() -> list[str]:
    powers = [mp.mpf(2) ** (mp.mpf(i) / REGISTER_ROWS) for i in range(REGISTER_ROWS)]
    return [
        "/* Written by scripts/make_coefficients.py, for pairs.h. */",
        f"static const float LN_2_PAIR[2] = {{{literals(single_pair(+mp.ln2))}}};",
        register_table(
            "EXP_COLUMNS",
            "Column i: 2^(i / 32) rounded, and the logarithm of what that leaves out.",
            [[single(power), single(mp.log(power / single(power)))] for power in powers],
        ),
        register_table(
            "ERF_COLUMNS",
            "Column i: erf(i / 8 + d) in d, for |d| <= 1/16. The first two terms are pairs.",
            list(map(erf_row, range(REGISTER_ROWS))),
        ),
        register_table(
            "TANH_COLUMNS",
            "Likewise tanh(c + d), where c + 1 has three bits of fraction and its leading bits end in i.",
            list(map(tanh_row, range(REGISTER_ROWS))),
        )
        + "\n",
    ]


if __name__ == "__main__":
    mp.prec = 400
    (FOLDER / "coefficients.h").write_text("\n\n".join(sections()))
    (FOLDER / "pair_tables.h").write_text("\n\n".join(pair_sections()))
