"""GNU Radio's serialised values (PMTs): a type byte, then big-endian fields, and no length."""

import struct

_TRUE, _FALSE, _SYMBOL, _I32, _F64, _COMPLEX, _NIL, _PAIR = range(8)
_VECTOR, _DICT, _UNIFORM_VECTOR, _U64, _TUPLE, _I64 = range(8, 14)
_FIXED_BYTES = {_TRUE: 0, _FALSE: 0, _NIL: 0, _I32: 4, _F64: 8, _COMPLEX: 16, _U64: 8, _I64: 8}
_NUMBERS = {_I32: ">i", _F64: ">d", _U64: ">Q", _I64: ">q"}
_ELEMENT_BYTES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)  # Integers, floats, and complex numbers.
MAX_VALUES = 1 << 20  # In a message, nested ones too. It bounds the time that one can take.

Value = str | float | tuple[float, ...] | None


class Malformed(Exception):
    """Its text can follow "it" in a sentence."""


class Reader:
    def __init__(self, data: memoryview, position: int = 0) -> None:
        self._data = data
        self.position = position
        self._values = 0

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def value(self) -> Value:
        """A symbol, a number, or two numbers in a tuple or a pair. All else is None."""
        start = self.position
        self._pass_over()
        return _simple_value(self._data[start : self.position])

    def _pass_over(self) -> None:
        """It counts the values still owed, and does not recurse: a list nests once an element."""
        owed = 1
        while owed:
            owed, self._values = owed - 1, self._values + 1
            if self._values > MAX_VALUES:
                raise Malformed(f"holds over {MAX_VALUES:,} values")
            kind = self._take(1)[0]
            if kind in _FIXED_BYTES:
                self._take(_FIXED_BYTES[kind])
            elif kind == _SYMBOL:
                self._take(*self.unpack(">H"))
            elif kind in (_PAIR, _DICT):
                owed += 2
            elif kind in (_VECTOR, _TUPLE):
                owed += self.unpack(">I")[0]
            elif kind == _UNIFORM_VECTOR:
                element, count, padding = self.unpack(">BIB")
                if element >= len(_ELEMENT_BYTES):
                    raise Malformed(f"holds a vector of unknown type {element}")
                self._take(padding + count * _ELEMENT_BYTES[element])
            else:
                raise Malformed(f"holds a value of unknown type {kind}")

    def _take(self, nbytes: int) -> memoryview:
        start, self.position = self.position, self.position + nbytes
        if self.position > len(self._data):
            raise Malformed("is cut short")
        return self._data[start : self.position]


def is_one_value(data: memoryview) -> bool:
    """Whether it is what a message sink sends, such as a PDU. Samples can pass for a short one."""
    if len(data) < 8 or data[0] not in (_SYMBOL, _PAIR, _DICT, _UNIFORM_VECTOR, _TUPLE):
        return False
    reader = Reader(data)
    try:
        reader.value()
    except Malformed:
        return False
    return reader.position == len(data)


def _simple_value(data: memoryview) -> Value:
    if data[0] == _SYMBOL:
        return str(data[3:], "utf-8", "replace")
    if data[0] == _PAIR:
        return _numbers(data[1:])
    if data[0] == _TUPLE:
        return _numbers(data[5:]) if int.from_bytes(data[1:5]) == 2 else None
    numbers = _numbers(data)
    return numbers[0] if numbers else None


def _numbers(data: memoryview) -> tuple[float, ...] | None:
    numbers: list[float] = []
    while data:
        if data[0] not in _NUMBERS:
            return None
        numbers += struct.unpack_from(_NUMBERS[data[0]], data, 1)
        data = data[1 + _FIXED_BYTES[data[0]] :]
    return tuple(numbers)
