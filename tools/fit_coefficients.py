"""Fit the polynomials of the compiled elementary functions, and print `coefficients.py`.

    python tools/fit_coefficients.py > src/wengert/_impl/compiler/llvm/coefficients.py

Each is the shortest whose weighted error meets a tolerance. Lawson's iteration finds the minimax
fit in float64, and is repeated on the residual, which mpmath evaluates.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

mp.mp.dps = 70
PRECISION = {32: 24, 64: 53}
POINTS = 200


class Problem(NamedTuple):
    """`point(x)` gives the polynomial's argument, its value, and the weight of its error."""

    name: str
    meaning: str
    point: Callable
    low: float
    high: float | dict[int, float]
    tolerance: dict[int, float]  # by width, in units of half the machine epsilon


def odd(function):
    """The problem `function(x) = x + x^3 P(x^2)`."""
    return lambda x: (x * x, (function(x) - x) / x**3, x**3 / function(x))


def exp_point(r):
    return r, (mp.expm1(r) - r) / r**2, r**2 / mp.expm1(r)


def exp2_point(r):
    return r, (2**r - 1) / r, r / 2**r


def log_point(f):
    return f, (mp.log1p(f) - f) / f**2, f**2 / mp.log1p(f)


def log_ratio_point(s):
    return s * s, 2 * (mp.atanh(s) - s) / s**3, s**2 / 2


def log_tail_point(s):
    return s * s, 2 * (mp.atanh(s) - s - s**3 / 3) / s**5, s**4 / 2


def log2_ratio_point(s):
    value = 2 * mp.atanh(s) / s / mp.ln2
    return s * s, value, 1 / value


def cos_point(r):
    return r * r, (mp.cos(r) - 1) / r**2, r**2 / mp.cos(r)


def erf_point(a):
    return a, -mp.log(mp.erfc(a)) / a - 1, a * mp.erfc(a) / mp.erf(a)


def erfc_point(t):
    a = 3 * t / (1 - t)
    return t - 0.375, ((1 + 2 * a) * mp.erfc(a) * mp.exp(a * a) - 1) / t, t


def erf_inv_point(w, argument):
    x = mp.sqrt(-mp.expm1(-w))
    value = mp.erfinv(x) / x
    return argument, value, 1 / value


def both(tolerance):
    return {32: tolerance, 64: tolerance}


PROBLEMS = [
    Problem("EXP", "exp(r) = 1 + r + r^2 P(r)", exp_point, -0.3467, 0.3467, both(0.3)),
    Problem("EXP2", "2^r = 1 + r P(r)", exp2_point, -0.5, 0.5, both(0.3)),
    Problem("TANH", "tanh(r) = r + r^3 P(r^2)", odd(mp.tanh), 0, 0.1734, both(1)),
    Problem("SINH", "sinh(r) = r + r^3 P(r^2)", odd(mp.sinh), 0, 1, both(0.5)),
    Problem("LOG", "log(1 + f) = f + f^2 P(f)", log_point, -0.25, 0.5, {32: 0.8}),
    Problem("LOG_RATIO", "2 atanh(s) = 2 s + s^3 P(s^2)", log_ratio_point, 0, 0.2, {64: 0.3}),
    Problem("POW_LOG2", "2 atanh(s) / log(2) = s P(s^2)", log2_ratio_point, 0, 0.2, {64: 1e5}),
    Problem(
        "POW_LOG_TAIL",
        "2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2)",
        log_tail_point,
        0,
        0.2,
        {64: 3e-4},
    ),
    Problem("POW_EXP2", "2^r = 1 + r P(r)", exp2_point, -0.5, 0.5, {64: 1e6}),
    Problem("SIN", "sin(r) = r + r^3 P(r^2)", odd(mp.sin), 0, 0.8, both(0.3)),
    Problem("COS", "cos(r) = 1 + r^2 P(r^2)", cos_point, 0, 0.8, both(0.3)),
    Problem("ASIN", "asin(r) = r + r^3 P(r^2)", odd(mp.asin), 0, 0.5, both(0.3)),
    Problem("ATAN", "atan(r) = r + r^3 P(r^2)", odd(mp.atan), 0, 1, both(0.4)),
    Problem("ERF", "-log(erfc(a)) = a + a P(a)", erf_point, 0, {32: 4, 64: 6}, both(0.7)),
    Problem(
        "ERFC",
        "(1 + 2 a) exp(a^2) erfc(a) = 1 + t P(t - 3/8), where t = a / (a + 3)",
        erfc_point,
        0,
        {32: 0.78, 64: 0.904},
        both(0.3),
    ),
    Problem(
        "ERF_INV",
        "erf_inv(x) = x P(w - 2), where w = -log(1 - x^2)",
        lambda w: erf_inv_point(w, w - 2),
        0,
        6.25,
        both(0.7),
    ),
    Problem(
        "ERF_INV_TAIL",
        "erf_inv(x) = x P(sqrt(w) - 15/4)",
        lambda s: erf_inv_point(s * s, s - 3.75),
        2.5,
        {32: 4, 64: 6.01},
        both(0.7),
    ),
]


def improve(coefficients, fixed, points):
    """Refit all but the first `fixed` coefficients in place. Return the largest error."""
    x, _, weight = np.array(points, dtype=float).T
    descending = coefficients[::-1]
    residual = np.array([float((y - mp.polyval(descending, t)) * w) for t, y, w in points])
    domain = [x.min(), x.max()]
    unit = (2 * x - sum(domain)) / np.ptp(x)
    basis = chebyshev.chebvander(unit, len(coefficients) - fixed - 1) * (weight * x**fixed)[:, None]
    emphasis = np.ones(len(x))
    for _ in range(30):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], residual * root, rcond=None)[0]
        error = abs(basis @ solution - residual)
        emphasis = emphasis * error / (emphasis @ error) + 1e-9
    for i, change in enumerate(Chebyshev(solution, domain).convert(kind=Polynomial).coef, fixed):
        coefficients[i] += float(change)
    return error.max()


def fit(problem, bits):
    high = problem.high[bits] if isinstance(problem.high, dict) else problem.high
    nodes = (chebyshev.chebpts1(POINTS) + 1) / 2 * (high - problem.low) + problem.low
    points = [problem.point(mp.mpf(float(x))) for x in nodes]
    tolerance = problem.tolerance[bits] * 2.0 ** -PRECISION[bits]
    coefficients = [mp.mpf(0)]
    while improve(coefficients, 0, points) > tolerance:
        coefficients.append(mp.mpf(0))
    # The later coefficients make up for the rounding of the earlier ones.
    for i in range(len(coefficients)):
        improve(coefficients, i, points)
        coefficients[i] = mp.mpf(float(np.dtype(f"float{bits}").type(float(coefficients[i]))))
    return coefficients


def pieces(number, widths):
    """Numbers with the given counts of significant bits whose sum is nearly `number`."""
    result = []
    for width in widths:
        with mp.workprec(width):
            result.append(+number)
        number -= result[-1]
    return result


def show(name, meaning, table):
    print(f"\n# {meaning}\n{name} = {{")
    for bits, numbers in table.items():
        texts = [f"{float(x):.9g}," if bits == 32 else f"{float(x)!r}," for x in numbers]
        step = 5 if bits == 32 else 3
        print(f"    {bits}: (")
        for start in range(0, len(texts), step):
            print("        " + " ".join(texts[start : start + step]))
        print("    ),")
    print("}")


def main():
    print('"""Constants by float width, written by tools/fit_coefficients.py.\n')
    print('The coefficients of each polynomial P start with its constant term.\n"""')
    print("\n# fmt: off")
    for name, meaning, number, widths in [
        ("LN2", "log(2), as a short part and the rest", +mp.ln2, {32: [15, 24], 64: [41, 53]}),
        ("HALF_PI", "pi / 2, as a sum", mp.pi / 2, {32: [24] * 3, 64: [53] * 3}),
        (
            "HALF_PI_SHORT",
            "pi / 2, as a sum of parts whose small multiples are exact",
            mp.pi / 2,
            {32: [11] * 4 + [24], 64: [33] * 3 + [53]},
        ),
    ]:
        show(name, meaning, {bits: pieces(number, widths[bits]) for bits in widths})
    for problem in PROBLEMS:
        table = {bits: fit(problem, bits) for bits in problem.tolerance}
        show(problem.name, problem.meaning, table)


if __name__ == "__main__":
    main()
