"""Written by tools/fit_coefficients.py. Each polynomial P is listed from its lowest power up."""

# exp(r) = 1 + r + r**2 * P(r), to a relative error of 3.1e-09
EXP = (
    0.49999994,
    0.16666521,
    0.04166826,
    0.008368669,
    0.0013821363,
)

# 2**r = 1 + r * P(r), to a relative error of 3.0e-09
EXP2 = (
    0.6931472,
    0.24022648,
    0.055503596,
    0.009618499,
    0.001339097,
    0.0001532931,
)

# ln(1 + f) = f + f**2 * P(f), to a relative error of 3.0e-08
LN = (
    -0.4999999,
    0.33333948,
    -0.25001785,
    0.19962157,
    -0.1657003,
    0.14916763,
    -0.14309868,
    0.087405376,
)

# sin(r) = r + r**3 * P(r**2), to a relative error of 4.2e-09
SIN = (
    -0.16666654,
    0.008332106,
    -0.00019507846,
)

# cos(r) = 1 + r**2 * P(r**2), to a relative error of 1.3e-10
COS = (
    -0.5,
    0.041666646,
    -0.0013887304,
    2.4431201e-05,
)

# (1 - exp(-2 * r)) / 2 = r + r**2 * P(r), to a relative error of 1.4e-08
TANH_RISE = (
    -0.99999994,
    0.66666186,
    -0.3333395,
    0.13386002,
    -0.04438488,
)

# w / (1 - w) = w * P(w), before a step that cubes the error, to a relative error of 2.8e-03
TANH_GUESS = (
    1.0591626,
    0.2543197,
    3.216792,
)

# erf(x) = 1 - (1 - (x + x * P(x)) / 4)**4, to a relative error of 1.8e-08
ERF = (
    0.12837915,
    0.47746626,
    -0.061866745,
    -0.07442629,
    0.0047256746,
    0.007943923,
    -0.00092368457,
    -0.0005074046,
    0.00014189121,
    -1.085116e-05,
)

PI_BITS = 192
INVERSE_PI = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820  # 2**PI_BITS / pi
