"""Float and integer formats, by arithmetic: a library of their types would take longer to load than `round` runs."""

import math
from typing import NamedTuple


class FloatFormat(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True  # without it, the top exponent holds numbers too, and only all ones is NaN

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def highest(self) -> float:
        return self._value(self._overflow - 1)

    @property
    def smallest_positive(self) -> float:
        return self._value(1)

    @property
    def step_at_one(self) -> float:
        return math.ldexp(1, -self.fraction_bits)

    def rounded(self, value: float) -> tuple[float, int]:
        """The nearest value, a tie going to the even one, and its bits. Past the range it is infinite."""
        exponent = max(math.frexp(value)[1] - 1, self._least_exponent) if value else self._least_exponent
        steps = round(math.ldexp(abs(value), self.fraction_bits - exponent))
        # A normal number's leading 1 carries into the exponent's bits, and so does rounding up to a power of two.
        code = min((exponent - self._least_exponent << self.fraction_bits) + steps, self._overflow)
        size = math.inf if code == self._overflow else self._value(code)
        sign = 1 << self.bits - 1 if math.copysign(1, value) < 0 else 0
        return math.copysign(size, value), sign | code

    @property
    def _least_exponent(self) -> int:
        return 2 - (1 << self.exponent_bits - 1)

    @property
    def _overflow(self) -> int:
        """The code after that of the highest value."""
        all_ones = (1 << self.bits - 1) - 1
        return all_ones >> self.fraction_bits << self.fraction_bits if self.has_infinity else all_ones

    def _value(self, code: int) -> float:
        exponent, fraction = divmod(code, 1 << self.fraction_bits)
        steps = fraction + (1 << self.fraction_bits) if exponent else fraction
        return math.ldexp(steps, max(exponent - 1, 0) + self._least_exponent - self.fraction_bits)


class IntegerFormat(NamedTuple):
    bits: int

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1)

    @property
    def highest(self) -> int:
        return -self.lowest - 1


FLOATS = {
    "F32": FloatFormat(8, 23),
    "F16": FloatFormat(5, 10),
    "BF16": FloatFormat(8, 7),
    "FP8_E4M3": FloatFormat(4, 3, has_infinity=False),
    "FP8_E5M2": FloatFormat(5, 2),
}
INTEGERS = {"INT8": IntegerFormat(8), "INT4": IntegerFormat(4)}
