"""Element sets for the tests, in each file format."""

import csv
import io
import json
import math
from datetime import UTC, datetime

from sgp4.api import WGS72, Satrec
from sgp4.exporter import export_omm, export_tle

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
EPOCH_DAYS = 27_760.0  # after 1949-12-31


def create_satellite(
    number=1,
    *,
    altitude_km=600,
    inclination_deg=53,
    node_deg=0,
    anomaly_deg=0,
    eccentricity=0.0,
    perigee_deg=0,
    bstar=0.0,
    age_days=0,
):
    radians_per_minute = 60 * math.sqrt(398_600.8 / (6378.135 + altitude_km) ** 3)
    satellite = Satrec()
    satellite.sgp4init(
        *(WGS72, "i", number, EPOCH_DAYS - age_days, bstar, 0.0, 0.0, eccentricity),
        *map(math.radians, (perigee_deg, inclination_deg, anomaly_deg)),
        *(radians_per_minute, math.radians(node_deg)),
    )
    satellite.classification, satellite.intldesg = "U", "26001A"
    return satellite


def to_records(satellites):
    return [export_omm(satellite, f"SAT {satellite.satnum}") for satellite in satellites]


def format_tle(satellites):
    lines = (line for item in satellites for line in (f"SAT {item.satnum}", *export_tle(item)))
    return "\n".join(lines) + "\n"


def format_csv(records):
    writer = csv.DictWriter(output := io.StringIO(), records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return output.getvalue()


def format_xml(records, attributes=""):
    def format_record(record):
        fields = "".join(f"<{key}>{value}</{key}>" for key, value in record.items())
        return f"<omm><body><segment><data>{fields}</data></segment></body></omm>"

    return f'<?xml version="1.0"?>\n<ndm {attributes}>{"".join(map(format_record, records))}</ndm>'


def format_json(records):
    return json.dumps(records)


def write_elements(directory, text):
    (path := directory / "elements.txt").write_bytes(text.encode())
    return path
