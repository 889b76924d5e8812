"""Migration of the runs of 0.3.0 whose settings lost packets, and which later releases reject.

Each function changes `run.metadata` in memory, and warns. Resuming the run saves it.
"""

import warnings
from dataclasses import replace

from raenv.core.setting_values import to_tuple
from raenv.policies.run_directories import SavedRun
from raenv.traffic.trace import Trace


def migrate_trace_devices(run: SavedRun) -> None:
    """Ignore the device column of a trace beside a range of `nodes`.

    Keeping the range keeps the run's terminals, and the scale of its reward.
    """
    nodes = run.metadata["settings"].get("nodes")
    trace = run.load_traffic()
    if len({*to_tuple(nodes)}) > 1 and isinstance(trace, Trace) and trace.device:
        columns = replace(trace, device=False).columns
        run.metadata.update(trace_columns=columns, trace_format=2)
        _warn(
            run,
            f"nodes={tuple(nodes)} lost the trace's packets of absent nodes",
            "device=False in its trace, which gives each packet to a random node",
        )


def migrate_pass_duration(run: SavedRun, required_ms: float) -> None:
    """Extend the satellite pass to `required_ms`, the duration of the run's finite traffic."""
    metadata = run.metadata
    stored_ms = metadata.get("met", {}).get("pass_ms", [metadata["settings"]["pass_ms"]])[0]
    metadata["settings"]["pass_ms"] = metadata["given"]["pass_ms"] = float(required_ms)
    # `compare` reports both values under `trained_with`.
    metadata["met"] = metadata.get("met", {}) | {"pass_ms": [stored_ms, float(required_ms)]}
    _warn(
        run,
        f"pass_ms={stored_ms} lost the traffic after the end of the pass",
        f"pass_ms={required_ms:.10g}, which covers all the traffic",
    )


def _warn(run: SavedRun, fault: str, replacement: str) -> None:
    message = f"In the run {run.directory}, {fault}. It continues with {replacement}."
    warnings.warn(message, stacklevel=2)
