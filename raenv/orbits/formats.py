"""Parsers of element sets: TLE, and OMM as CSV, JSON or XML."""

import csv
import io
import json
import math
import re
import reprlib
from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from sgp4.api import Satrec
from sgp4.io import compute_checksum

from raenv.orbits.elements import SGP4_ORIGIN_JULIAN_DATE, ElementSet, to_sgp4_days
from raenv.utils.errors import UsageError, validate_number
from raenv.utils.times import parse_time

# A satellite's catalogue number, which may be empty in OMM, and its elements.
type Entry = tuple[str, ElementSet]

# sgp4 parses a malformed line without an error, so the columns are validated here.
_NUMBER = r"(?:[A-HJ-NP-Z]\d{4}|[ \d]{4}\d)"
_EXPONENTIAL = r"[ +-][ \d]{5}[ +-]\d"
_ANGLE = r"[ \d]{3}\.\d{4}"
_TLE_PATTERNS = {
    1: rf"1 {_NUMBER}[A-Z ] [ -~]{{8}} \d\d[ \d]{{3}}\.\d{{8}} [ +0-]\.\d{{8}} {_EXPONENTIAL} "
    rf"{_EXPONENTIAL} [ 0-3] [ \d]{{4}}\d",
    2: rf"2 {_NUMBER} {_ANGLE} {_ANGLE} [ \d]{{7}} {_ANGLE} {_ANGLE} [ \d]\d\.\d{{8}}[ \d]{{5}}\d",
}
# In the order of ElementSet's fields.
_OMM_RANGES = {
    "MEAN_MOTION": (0.01, 20),
    "ECCENTRICITY": (0, 1),
    "INCLINATION": (0, 180),
    "RA_OF_ASC_NODE": (-360, 360),
    "ARG_OF_PERICENTER": (-360, 360),
    "MEAN_ANOMALY": (-360, 360),
    "BSTAR": (-100, 100),
}
_OMM_CONVENTIONS = {
    "MEAN_ELEMENT_THEORY": ("SGP4", "SGP/SGP4"),
    "REF_FRAME": ("TEME",),
    "TIME_SYSTEM": ("UTC",),
    "CENTER_NAME": ("EARTH",),
}


def parse_entries(text: str) -> list[Entry]:
    """Parse the `text` of a file. Its content gives the format, since downloads lack a suffix."""
    try:
        if text.lstrip().startswith("<"):
            records = _parse_xml(text)
        elif text.lstrip().startswith(("[", "{")):
            records = _parse_json(text)
        elif "MEAN_MOTION" in text.upper():
            records = _parse_csv(text)
        else:
            return list(_parse_tle(text))
        return [_convert_omm(location, fields) for location, fields in records]
    except (ElementTree.ParseError, json.JSONDecodeError, csv.Error) as error:
        raise UsageError(f"it is not valid OMM: {error}.") from None


def _parse_tle(text: str) -> Iterator[Entry]:
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    lines = ((number, line) for number, line in numbered if line and not line.startswith("#"))
    for number, line in lines:
        name = ""
        if not re.match(r"[12]\s.{24}|1 \d{5}", line):
            name = " ".join(line.removeprefix("0 ").split())
            number, line = next(lines, (number + 1, ""))
        _validate_tle_line(number, line, 1)
        number, second_line = next(lines, (number + 1, ""))
        _validate_tle_line(number, second_line, 2)
        if line[2:7] != second_line[2:7]:
            raise UsageError(
                f"line {number} has the catalogue number {second_line[2:7]}; expected "
                f"{line[2:7]}, as in the line before."
            )
        tle = Satrec.twoline2rv(line, second_line)
        element_set = ElementSet(
            name or str(tle.satnum),
            tle.jdsatepoch - SGP4_ORIGIN_JULIAN_DATE + tle.jdsatepochF,
            tle.no_kozai * 1440 / math.tau,
            tle.ecco,
            math.degrees(tle.inclo),
            math.degrees(tle.nodeo),
            math.degrees(tle.argpo),
            math.degrees(tle.mo),
            tle.bstar,
        )
        yield str(tle.satnum), element_set


def _validate_tle_line(number: int, line: str, expected_index: int) -> None:
    if not re.fullmatch(_TLE_PATTERNS[expected_index], line, re.ASCII):
        raise UsageError(
            f"line {number} is {line[:80]!r}; expected line {expected_index} of a TLE for SGP4, "
            "with 69 characters in fixed columns."
        )
    if (checksum := compute_checksum(line)) != int(line[68]):
        raise UsageError(
            f"line {number} is corrupt: {line!r} has the checksum {line[68]}; expected {checksum}."
        )


def _parse_xml(text: str) -> Iterator[tuple[str, Mapping[str, object]]]:
    segments = ElementTree.fromstring(text.lstrip()).iterfind(".//{*}segment")
    for number, segment in enumerate(segments, 1):
        fields = {node.tag.rpartition("}")[2]: node.text for node in segment.iter()}
        yield f"segment {number}", fields


def _parse_json(text: str) -> Iterator[tuple[str, Mapping[str, object]]]:
    data = json.loads(text)
    for number, fields in enumerate(data if isinstance(data, list) else [data], 1):
        if not isinstance(fields, dict):
            raise UsageError(f"record {number} is {reprlib.repr(fields)}; expected an OMM object.")
        yield f"record {number}", fields


def _parse_csv(text: str) -> Iterator[tuple[str, Mapping[str, object]]]:
    reader = csv.reader(io.StringIO(text), skipinitialspace=True, strict=True)
    rows = (row for row in reader if "".join(row).strip())
    header = next(rows)
    if "MEAN_MOTION" not in (name.strip().upper() for name in header):
        raise UsageError(
            f"line {reader.line_num} is {','.join(header)[:80]!r}; expected a header of OMM "
            "keywords, such as MEAN_MOTION, separated by commas."
        )
    for row in rows:
        if len(row) != len(header):
            raise UsageError(
                f"line {reader.line_num} has {len(row)} cells; expected {len(header)}, as in the "
                "header."
            )
        if row != header:  # concatenated files repeat it
            yield f"line {reader.line_num}", dict(zip(header, row, strict=True))


def _convert_omm(location: str, record: Mapping[str, object]) -> Entry:
    fields = {
        key.strip().upper(): " ".join(str(value).split())
        for key, value in record.items()
        if value is not None
    }
    try:
        if missing := [key for key in ("EPOCH", *_OMM_RANGES) if not fields.get(key)]:
            raise UsageError(f"it lacks {', '.join(missing)}.")
        for key, expected in _OMM_CONVENTIONS.items():
            if fields.get(key) and fields[key].upper() not in expected:
                raise UsageError(f"{key}={fields[key]!r} must be {expected[0]!r}.")
        epoch = parse_time(fields["EPOCH"], "EPOCH")
        if not re.search(r"[T ]\d\d:?\d\d:?\d\d", fields["EPOCH"]):  # spreadsheets drop them
            raise UsageError(f"EPOCH={fields['EPOCH']!r} must have hours, minutes and seconds.")
        values = [_parse_number(key, fields[key]) for key in _OMM_RANGES]
    except UsageError as error:
        raise UsageError(f"{location}: {error}") from None
    catalogue_number = fields.get("NORAD_CAT_ID", "")
    name = fields.get("OBJECT_NAME") or catalogue_number or location
    return catalogue_number, ElementSet(name, to_sgp4_days(epoch), *values)


def _parse_number(key: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise UsageError(f"{key}={text!r} must be a number with a decimal point.") from None
    return validate_number(key, number, *_OMM_RANGES[key])
