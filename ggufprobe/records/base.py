"""What every part of the record is built on."""

import msgspec


class Section(msgspec.Struct):
    """A part of the record. Keys carry their unit, and an unknown value is None, never 0."""

    def __repr__(self) -> str:
        # Raw samples would flood a notebook, so long lists show their length only.
        values = ((name, getattr(self, name)) for name in self.__struct_fields__)
        shown = (
            f"{name}=[{len(value)} items]" if isinstance(value, list) and len(value) > 8 else f"{name}={value!r}"
            for name, value in values
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class Estimate(Section):
    """A value and its 95% interval. One sample alone has no interval."""

    value: float
    low: float | None = None
    high: float | None = None

    def excludes(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high

    def scaled(self, factor: float) -> "Estimate":
        if self.low is None or self.high is None:
            return Estimate(self.value * factor)
        return Estimate(self.value * factor, self.low * factor, self.high * factor)
