"""Attribute access to NumPy records, for running a slot without compiling it.

A record is a ctypes structure on the array's memory, since NumPy's own scalars take a
microsecond for each field access.
"""

import ctypes
import functools
from collections.abc import Iterator
from typing import Any, ClassVar, SupportsInt

import numpy as np

_INTEGERS = (int, np.integer)


class _Record(ctypes.Structure):
    """One element of a structured array."""

    dtype: ClassVar[np.dtype]

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setitem__(self, name: str, value: object) -> None:
        setattr(self, name, value)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.ndarray((), self.dtype, memoryview(self))

    def __repr__(self) -> str:
        return str(dict(zip(self.dtype.names or (), self.__array__().item(), strict=True)))


class _RecordArray(np.ndarray):
    """A structured array whose elements are `_Record`s."""

    @functools.cached_property
    def _items(self) -> dict[int | np.integer, Any]:
        return {}

    @functools.cached_property
    def _plain(self) -> np.ndarray:
        return self.view(np.ndarray)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, _INTEGERS):
            if type(key) is tuple and len(key) == 2 and isinstance(key[0], _INTEGERS):
                return self[key[0]][key[1]]
            item = self._plain[key]
            return self[key[:-1]][key[-1]] if type(item) is np.void else with_attributes(item)
        if key not in self._items:
            if not self.dtype.names:  # a view as bytes or floats inherits this class
                return self._plain[key]
            item = self._plain[key, ...]
            self._items[key] = with_attributes(item) if item.ndim else _make_ctypes_view(item)[0]
        return self._items[key]

    def __setitem__(self, key: Any, value: object) -> None:
        self._plain[key] = value.__array__() if isinstance(value, _Record) else value

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 1 and self.flags.c_contiguous:
            return iter(_make_ctypes_view(self._plain))
        return map(self.__getitem__, range(len(self)))


def _make_ctypes_view(array: np.ndarray) -> Any:
    """Return a ctypes array of `_Record`s on the memory of the contiguous `array`."""
    records = (_make_record_class(array.dtype) * array.size).from_address(array.ctypes.data)
    records.owner = array
    return records


def _make_scalar_property(field: ctypes.CField, dtype: np.dtype) -> property:
    """Return an accessor with the semantics of compiled code: integers widen, floats give inf."""
    read, write = field.__get__, field.__set__
    if dtype.kind == "b":
        return property(read, write)
    if dtype.kind == "f":
        return property(lambda record: dtype.type(read(record)), write)
    limits = range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)

    def write_integer(record: _Record, value: SupportsInt) -> None:
        if (integer := int(value)) not in limits:
            raise OverflowError(f"The value {value} does not fit a field of type {dtype}.")
        write(record, integer)

    is_counter = dtype == np.uint64  # its arithmetic must wrap
    return property((lambda record: np.uint64(read(record))) if is_counter else read, write_integer)


def _make_array_property(offset: int, dtype: np.dtype) -> property:
    """Return the accessor of an array field at the byte `offset`."""

    def read_array(record: _Record) -> Any:
        return with_attributes(np.ndarray(dtype.shape, dtype.base, memoryview(record), offset))

    return property(read_array, lambda record, values: read_array(record).__setitem__(..., values))


@functools.cache
def _make_record_class(dtype: Any) -> Any:
    """Return the `_Record` subclass with the memory layout of `dtype`."""
    fields: list[tuple[str, Any]] = []
    end = 0
    for name, (field_type, offset) in dtype.fields.items():
        is_nested = field_type.names is not None
        c_type = (_make_record_class if is_nested else np.ctypeslib.as_ctypes_type)(field_type)
        fields += [(f"_before_{name}", ctypes.c_char * (offset - end)), (name, c_type)]
        end = offset + field_type.itemsize
    fields.append(("_tail", ctypes.c_char * (dtype.itemsize - end)))
    members = {"_fields_": fields, "_pack_": 1, "_layout_": "ms", "dtype": dtype}
    record_class = type("Record", (_Record,), members)
    for name, (field_type, offset) in dtype.fields.items():
        if field_type.shape:
            setattr(record_class, name, _make_array_property(offset, field_type))
        elif field_type.names is None:
            field = getattr(record_class, name)
            setattr(record_class, name, _make_scalar_property(field, field_type))
    return record_class


def with_attributes(value: Any) -> Any:
    """Return a view of an array, or of a named tuple of arrays, with fields as attributes."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(with_attributes, value))
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view(_RecordArray)
    return value
