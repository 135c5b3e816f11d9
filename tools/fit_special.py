"""Fit the polynomials of the special functions, and print their `coefficients.py`.

python tools/fit_special.py > src/wengert/_impl/control/special/coefficients.py
"""

from fractions import Fraction

import mpmath as mp
from fit_coefficients import Problem, both, fit, show

DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def relative(function, center=0):
    """The problem `function(t) = P(t - center)`, with a bound on the relative error."""

    def point(t):
        value = function(t)
        return t - center, value, 1 / abs(value)

    return point


def stirling_point(v):
    x = 1 / mp.sqrt(v)
    remainder = mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2
    return v, x * remainder, 1 / x


def digamma_tail_point(v):
    x = 1 / mp.sqrt(v)
    return v, (mp.log(x) - 0.5 / x - mp.digamma(x)) / v, v


def trigamma_tail_point(v):
    x = 1 / mp.sqrt(v)
    return v, (x * mp.psi(1, x) - 1 - 0.5 / x) / v, v


def erfcx(u):
    x = 3 / u - 3
    return (x + 0.5) * mp.exp(x * x) * mp.erfc(x)


def ndtri_tail(u):
    r = 1 / u**2
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) + r * r / 2, r - 1 / r) / r


def scaled_bessel(order):
    return lambda u: mp.besseli(order, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u)


def auxiliary(u):
    """`g - i f`, for the auxiliary functions f and g of the sine and cosine integrals."""
    return mp.e1(1j / u) * mp.exp(1j / u)


# Many of these are also differentiated, so they are fitted more closely than their values need.
CLOSE = both(0.2)
PROBLEMS = [
    Problem(
        "SINC",
        "sin(pi r) / (pi r) = P(r^2)",
        relative(lambda v: mp.sincpi(mp.sqrt(v))),
        0,
        0.25,
        both(0.5),
    ),
    Problem(
        "LGAMMA",
        "lgamma(x) = (x - 1) (x - 2) P(x - 2)",
        relative(lambda x: mp.loggamma(x) / (x - 1) / (x - 2), 2),
        1,
        3,
        both(0.7),
    ),
    Problem(
        "STIRLING",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        stirling_point,
        0,
        1 / 9,
        CLOSE,
    ),
    Problem(
        "DIGAMMA",
        "digamma(x) = (x - root) P(x - 2) / x",
        relative(lambda x: mp.digamma(x) * x / (x - DIGAMMA_ROOT), 2),
        1,
        3,
        both(0.7),
    ),
    Problem(
        "DIGAMMA_TAIL",
        "digamma(x) = log(x) - 1 / (2 x) - P(1 / x^2) / x^2",
        digamma_tail_point,
        0,
        1 / 9,
        both(0.5),
    ),
    Problem(
        "TRIGAMMA_TAIL",
        "x trigamma(x) = 1 + 1 / (2 x) + P(1 / x^2) / x^2",
        trigamma_tail_point,
        0,
        1 / 9,
        both(0.5),
    ),
    Problem(
        "ERFCX", "erfcx(x) = P(3 / (x + 3) - 1/2) / (x + 1/2)", relative(erfcx, 0.5), 0, 1, CLOSE
    ),
    Problem(
        "NDTRI",
        "ndtri(1/2 + d) = d P(d^2 - 1/16)",
        relative(lambda v: mp.sqrt(2 / v) * mp.erfinv(2 * mp.sqrt(v)), 0.0625),
        0,
        0.1226,
        both(0.7),
    ),
    Problem(
        "NDTRI_TAIL",
        "ndtri(p) = -r P(1 / sqrt(r) - 1/2), where r = sqrt(-2 log(p))",
        relative(ndtri_tail, 0.5),
        0.16,
        0.717,
        both(0.7),
    ),
    Problem("I0_TAIL", "i0e(x) = P(1 / x) / sqrt(x)", relative(scaled_bessel(0)), 0, 0.1, CLOSE),
    Problem("I1_TAIL", "i1e(x) = P(1 / x) / sqrt(x)", relative(scaled_bessel(1)), 0, 0.1, CLOSE),
    Problem(
        "SICI_F",
        "f(x) = P(1 / x - 1/8) / x, for Si(x) = pi / 2 - f(x) cos(x) - g(x) sin(x)",
        relative(lambda u: -auxiliary(u).imag / u, 0.125),
        0,
        0.25,
        both(1),
    ),
    Problem(
        "SICI_G",
        "g(x) = P(1 / x - 1/8) / x^2",
        relative(lambda u: auxiliary(u).real / u**2, 0.125),
        0,
        0.25,
        both(1),
    ),
]


def temme_rows(lengths):
    """Taylor coefficients of the c_k of Temme's expansion of the incomplete gamma function."""
    count = lengths[0] + 2 * len(lengths) + 2
    # m(eta) solves eta^2 / 2 = m - log(1 + m), so that m m' = eta (1 + m).
    m = [Fraction(0), Fraction(1)]
    for n in range(2, count + 2):
        m.append(m[n - 1] / (n + 1) - sum(m[j] * m[n + 1 - j] for j in range(2, n)) / 2)
    inverse = [Fraction(1)]  # of eta / m
    for n in range(1, count):
        inverse.append(-sum(m[j + 1] * inverse[n - j] for j in range(1, n + 1)))
    first = row = inverse[1:]
    for length in lengths:
        yield row[:length]
        # c_k = c_(k-1)' / eta + g / m, where g is the constant that removes the pole.
        row = [(n + 2) * row[n + 2] - row[1] * first[n] for n in range(len(row) - 2)]


def main():
    print('"""Polynomials by float width, written by tools/fit_special.py.\n')
    print('The coefficients of each polynomial P start with its constant term.\n"""')
    for problem in PROBLEMS:
        show(problem.name, problem.meaning, {bits: fit(problem, bits) for bits in (32, 64)})
    for k, row in enumerate(temme_rows([16, 12, 8, 5])):
        show(f"TEMME_{k}", f"c_{k}(eta) = P(eta), in DLMF 8.12.8", {64: row})


if __name__ == "__main__":
    main()
