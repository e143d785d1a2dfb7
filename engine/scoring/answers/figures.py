"""Whether a number as written states a value."""

import math

from vakra_engine._core.answer_rows import states_number
from vakra_engine.scoring.answers.tokens import Token

TOLERANCE = 1e-9
_SMALL_ERROR = 0.02
_MAX_RESCALING = 9  # powers of ten


def states(token: Token, value: float) -> bool:
    """The value itself, or a rounding of it that keeps what matters."""
    return states_number(token.value, token.step, value)


def resembles(token: Token, value: float, *, approximate: bool) -> bool:
    """Whether it may be the value with another sign, roughly rounded, or in another power of ten."""
    stated, wanted, step = abs(token.value), abs(value), token.step
    if wanted == 0:
        return False
    while approximate and stated and step < stated / 10 and stated % (step * 10) == 0:
        step *= 10
    is_truncated = not float(wanted).is_integer() and 0 <= wanted - stated < step
    if is_truncated or abs(stated - wanted) <= step * 0.5000001:
        return True
    power = round(math.log10(stated) - math.log10(wanted)) if stated else 0
    rescaled = wanted * 10.0**power if 1 < abs(power) <= _MAX_RESCALING else -1
    return abs(stated - rescaled) <= min(step / 2, _SMALL_ERROR * rescaled) + TOLERANCE * rescaled
