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
