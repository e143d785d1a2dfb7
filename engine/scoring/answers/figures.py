"""Whether a number as written states a value."""

import math

from vakra_engine.scoring.answers.tokens import Token

TOLERANCE = 1e-9
SENSIBLE_ERROR = 0.02
_MAX_RESCALING = 9  # powers of ten


def states(token: Token, value: float) -> bool:
    """The value itself, or a rounding of it that keeps what matters."""
    error = abs(token.value - value)
    if error == 0 or (not isinstance(value, int) and error <= TOLERANCE * abs(value)):
        return True
    if not _rounds_to(token.value, token.step, value):
        return False
    digits = round(abs(token.value) / token.step)
    if token.step > 1:
        return digits >= 100
    return error <= SENSIBLE_ERROR * abs(value) or (token.step < 0.1 and digits >= 10)


def resembles(token: Token, value: float, *, approximate: bool) -> bool:
    """Whether it may be the value with another scale or sign, or roughly rounded."""
    stated, wanted = abs(token.value), abs(value)
    if wanted == 0:
        return False
    step = token.step
    while approximate and stated and step < stated / 10 and stated % (step * 10) == 0:
        step *= 10
    truncated = not float(wanted).is_integer() and 0 <= wanted - stated < step
    if truncated or _rounds_to(stated, step, wanted):
        return True
    power = round(math.log10(stated) - math.log10(wanted)) if stated else 0
    if not 0 < abs(power) <= _MAX_RESCALING:
        return False
    rescaled = wanted * 10.0**power
    return abs(stated - rescaled) <= min(step / 2, SENSIBLE_ERROR * rescaled) + TOLERANCE * rescaled


def _rounds_to(stated: float, step: float, value: float) -> bool:
    return abs(stated - value) <= step * 0.5000001
