"""Device columns, comments and repeated headers in trace files."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import CHANNEL, LEO

import raenv
from raenv.core.lookup import make_task
from raenv.policies.run_directories import SavedRun, save_traffic
from raenv.traffic.models.replay import TraceReplay
from raenv.traffic.trace_times import read_trace

TRACES = Path(__file__).with_name("traces")
UPLINKS = TRACES / "uplinks-dev-eui.csv"


@pytest.fixture
def write_trace(tmp_path):
    def write_file(content, name="trace.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def saved_run(tmp_path):
    return SavedRun(shutil.copytree(TRACES.parents[1] / "released/0.2.0/trace", tmp_path / "run"))


def read_rows(path, **columns):
    times_ms, devices, names, _ = read_trace(raenv.Trace(path, **columns), 5, for_devices=True)
    return [(time_ms, names[device]) for time_ms, device in zip(times_ms, devices, strict=True)]


@pytest.mark.parametrize(
    "settings",
    [{"traffic": UPLINKS, "devices": 4}, {"traffic": raenv.Trace(UPLINKS, device="dev_eui")}],
)
def test_fairness_follows_trace_devices(settings):
    options = {"seeds": 1, "detector": "ideal", "slot_ms": 50, "preambles": 8}
    result = raenv.compare(LEO, "conventional", **options, **settings).iloc[0]
    assert result["fairness"] == pytest.approx(120**2 / (4 * (114**2 + 3 * 2**2)))  # 0.277


@pytest.mark.parametrize(
    "header",
    [
        *("dev_eui", "DevEUI", "DEVEUI", "Device EUI", "dev_addr", "DevAddr", "device_address"),
        *("end_device_ids.dev_eui", "deviceInfo.devEui", "deviceName", "NODE_ID", "nodeid"),
        *("imsi", "IMEI", "msisdn", "SUPI", "iccid", "sensor_id"),
    ],
)
def test_device_header_is_recognized(header, write_trace):
    path = write_trace(
        f"timestamp,{header}\n1773480600,001010000000007\n1773480601,262019876543210"
    )
    assert read_rows(path) == [(0, "001010000000007"), (1000, "262019876543210")]
    assert list(read_trace(str(path), 5).times_ms) == [0, 1000]


def test_lorawan_log_uses_permanent_identifier(write_trace):
    path = write_trace(
        "received_at,dev_addr,dev_eui,gateway_id,f_cnt,f_port,spreading_factor,frequency,rssi\n"
        "2026-03-14T09:30:00Z,26011111,70B3D57ED0000001,roof,7,2,9,868100000,-101\n"
        "2026-03-14T09:30:02Z,26012222,70B3D57ED0000001,roof,0,2,12,868300000,-117\n"
    )
    assert read_rows(path) == [(0, "70B3D57ED0000001"), (2000, "70B3D57ED0000001")]


@pytest.mark.parametrize("ids", [("x", "y"), ("17", "4"), ("x", "x")])
def test_unknown_device_header_error_gives_both_calls(ids, write_trace):
    path = write_trace(f"time_ms,tag,rssi\n0,{ids[0]},-90\n5,{ids[1]},-80")
    with pytest.raises(raenv.UsageError, match="'tag' might") as error:
        make_task(LEO, {"traffic": path, "devices": 4})
    calls = re.findall(r"raenv\.Trace\(.*?\)", str(error.value))
    assert calls == [repr(raenv.Trace(path, device=device)) for device in ("tag", False)]
    assert read_rows(path, device="tag") == list(zip((0, 5), ids, strict=True))


@pytest.mark.parametrize(
    ("content", "device"),
    [(",time_ms,rssi\n0,0,-90\n1,5,-80", None), ("time_ms,imsi\n0,17\n5,4", False)],
)
def test_trace_without_device_column_has_random_devices(content, device, write_trace):
    trace = raenv.Trace(write_trace(content), device=device)
    [source] = make_task(LEO, {"traffic": trace, "devices": 4}).traffic.sources
    assert (source.trace_devices, list(source.trace_slots)) == (None, [0, 1])


def test_device_column_is_not_also_read_as_count(write_trace):
    assert read_rows(write_trace("time_ms,ues\n0,7\n5,3"), device="ues") == [(0, "7"), (5, "3")]


def test_device_keyword_sets_device_count_of_each_class(write_trace):
    meters = raenv.Trace(write_trace("time_ms,tag\n0,x\n5,y\n9,x"), device="tag")
    classes = {"other": {"devices": 3}, "meter": {"traffic": meters}}
    task = make_task(LEO, {"ue_classes": classes})
    assert (task.settings.device_total, task.traffic.device_ids) == (5, {3: "x", 4: "y"})


@pytest.mark.parametrize("devices", [None, 3, 4])
def test_records_have_identifiers_of_file(devices, write_trace):
    trace = raenv.Trace(write_trace("time_ms,tag\n0,3\n5,1\n10,2\n15,3"), device="tag")
    ues = raenv.records(LEO, "conventional", traffic=trace, devices=devices, seeds=1)
    assert list(ues["device_id"]) == ["3", "1", "2", "3"]


def test_records_have_no_identifier_for_class_without_trace(write_trace):
    classes = {
        "alarm": {"devices": 3, "traffic": [0]},
        "meter": {"traffic": raenv.Trace(write_trace("time_ms,tag\n0,007"), device="tag")},
    }
    ues = raenv.records(LEO, "conventional", ue_classes=classes, seeds=1).set_index("ue_class")
    assert ues["device_id"].dropna().to_dict() == {"meter": "007"}


def test_device_keyword_is_rejected_by_system_without_devices():
    with pytest.raises(raenv.UsageError, match=r"device='dev_eui'.* no effect"):
        raenv.Settings(traffic=raenv.Trace(UPLINKS, device="dev_eui"))
    assert TraceReplay(raenv.Settings(traffic=UPLINKS)).trace_devices is None


def test_channel_has_every_node_of_trace():
    assert make_task(CHANNEL, {"traffic": UPLINKS}).settings.node_range == (4, 4)
    assert make_task(CHANNEL, {"traffic": UPLINKS, "nodes": 6}).settings.node_range == (6, 6)
    with pytest.raises(raenv.UsageError, match=r"would be lost\. Set nodes=4"):
        make_task(CHANNEL, {"traffic": UPLINKS, "nodes": (2, 6)})
    with pytest.raises(raenv.UsageError, match="Did you mean 'poisson'"):
        raenv.compare(CHANNEL, "random", traffic="poison")


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["7", "007", "7.0", "NA", "null", "a", "A", "#12"], None),
        (["70B3D57E", "70b3d57e", "70-B3-D5-7E", "12345E67"], ["70B3D57E"] * 3 + ["12345E67"]),
        (["Küche 1", "Küche\xa01", "Ku\u0308che 1", "Küche 1\u200b"], ["Küche 1"] * 4),
    ],
)
def test_identifiers_stay_text_and_equivalent_spellings_merge(ids, expected, write_trace):
    path = write_trace("device,time_ms\n" + "".join(f"{name},0\n" for name in ids))
    assert [name for _, name in read_rows(path)] == (expected or ids)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time_ms,imsi\n0,2.62019E+14\n5,2.62019E+14", "line 2.* rounded by a spreadsheet"),
        ("time_ms,device\n0,Küche\n5,Köche".encode("cp1252"), "line 2.* not UTF-8"),
        ("time_s,device\n1,a\n9,b\ntime_s,device\n2,a", "line 5.* clock restarted"),
        ("time_ms,device\n0,a\n5,a\0", "line 3.* control character"),
        ("time_s,device\n1,a\n#N/A,b", "line 3.* not a plain number"),
    ],
)
def test_corrupted_trace_error_names_line(content, message, write_trace):
    with pytest.raises(raenv.UsageError, match=message):
        read_rows(write_trace(content))


def test_restarted_logger_is_read():
    assert read_rows(TRACES / "restarted-logger.csv") == [(0, "a"), (1000, "b"), (4000, "a")]


@pytest.mark.parametrize(
    "content",
    [
        'time_s,device\n1,a\n2,b\n# restart, reason: "watchdog, again\n#\n5,a\n# end',
        "\ufefftime_s;device\r\n1;a\r\n2;b\r\n\ufefftime_s;device\r\n5;a\r\n",
        "Gateway log\ntime_s,device\n1,a\n2,b\n\nGateway log\ntime_s,device\n5,a",
        "# time_s,device\n1,a\n2,b\n# time_s,device\n5,a",
        "# columns, time, device, no units\ntime_s,device\n1,a\n2,b\n5,a",
        'Time S, Device\n1,a\n2,b\n"time_s","device",\n5,a',
        "time_s,device\n2,b\n1,a\ntime_s,device\n5,a",
        "ts,device\n1773480605,a\nts,device\n1773480601,a\n1773480602,b",
    ],
)
def test_comments_and_repeated_headers_are_skipped(content, write_trace):
    assert read_rows(write_trace(content)) == [(0, "a"), (1000, "b"), (4000, "a")]


@pytest.mark.parametrize(
    ("header", "device", "devices", "expected"),
    [
        ("dev_eui", None, 2, None),
        ("device_id", None, 2, [1, 0]),
        ("tag", "tag", 2, [1, 0]),
        ("tag", "tag", None, None),
    ],
)
def test_run_of_0_3_keeps_its_devices(header, device, devices, expected, saved_run):
    (saved_run.directory / "log.csv").write_text(f"time_ms,{header}\n0,1\n5,0")
    saved_run.metadata |= {
        "kept_traffic": "log.csv",
        "trace_columns": {"device": device} if device else {},
        "settings": make_task(LEO, {"devices": devices}).settings.serialize_values(),
    }
    task = make_task(LEO, {"traffic": saved_run.load_traffic(), "devices": devices})
    actual = task.traffic.sources[0].trace_devices
    assert task.settings.device_total == (devices or 0)
    assert (actual if actual is None else list(actual)) == expected


def test_run_keeps_recognized_devices(saved_run):
    task = make_task(LEO, {"traffic": UPLINKS, "devices": 4})
    saved_run.metadata |= save_traffic(task, saved_run.directory)
    saved_run.metadata["settings"] = task.settings.serialize_values()
    restored = task.with_settings(traffic=saved_run.load_traffic())
    assert sorted(restored.traffic.device_ids.values()) == ["aa01", "bb02", "cc03", "dd04"]
