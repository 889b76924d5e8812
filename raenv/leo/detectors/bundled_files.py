"""The bundled weights and tables. Their `index.json` records the settings and code of each."""

import functools
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from raenv.leo.detectors.base import Detector
from raenv.leo.settings import LeoSettings
from raenv.utils.caching import Arrays, compute_source_digest, load_arrays, save_arrays, save_text


@functools.cache
def hash_signal_code() -> str:
    """Hash the source files that generate the signal."""
    file_names = "waveform.py", "channel.py", "tdl_profiles.json"
    return compute_source_digest(*(Path(__file__).parents[1] / name for name in file_names))


@functools.lru_cache(16)
def _compute_signal_probe(**receiver_settings: Any) -> list[float]:
    from raenv.leo.waveform import Receiver  # scipy is slow to import

    rng = np.random.default_rng(0)
    zones = Receiver(LeoSettings(**receiver_settings)).draw_isolated_zones(rng, 2, 16, -10)
    return zones.mean(axis=(0, 1), dtype=float).round(5).tolist()


def build_settings_key(settings: LeoSettings, names: tuple[str, ...]) -> dict[str, Any]:
    """Return the settings in `names` as JSON values."""
    values = {name: getattr(settings, name) for name in names}
    if settings.has_link_errors:
        values["has_link_errors"] = True
    if values.get("residual_doppler_hz") and settings.root_index != 1:
        values["root_index"] = settings.root_index
    return {name: float(value) if type(value) is int else value for name, value in values.items()}


@functools.cache
def _load_index(directory: Path) -> dict[str, Any]:
    path = directory / "index.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _get_file_prefix(detector_class: type[Detector]) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "-", detector_class.__name__.removesuffix("Detector")).lower()


class BundledFile:
    """A bundled file of `detector`, which may not exist.

    Args:
        suffix: the end of the file's stem.
        file_settings: the settings that it depends on, in addition to the detector's variant.
    """

    def __init__(self, detector: Detector, suffix: str, file_settings: dict[str, Any]) -> None:
        suffix += "-with-link-errors" * detector.settings.has_link_errors
        self.path = (
            detector.bundled_directory / f"{_get_file_prefix(type(detector))}-{suffix}.safetensors"
        )
        self._detector, variant = detector, detector.describe_variant()
        self._file_settings = None if variant is None else variant | file_settings

    def compute_probe(self) -> list[float]:
        """Compute a few statistics of the current signal, which change with its physics."""
        return _compute_signal_probe(preamble_tags=self._detector.settings.preamble_tags)

    def load(self, check_signal: bool = True) -> Arrays | None:
        """Return its arrays, or None if they are for other settings or another network.

        With `check_signal`, arrays that were made with another signal give None too.
        """
        entry = _load_index(self.path.parent).get(self.path.stem)
        if entry is None or entry["made_for"] != self._file_settings:
            return None
        if check_signal and not _matches_current_signal(entry):
            return None
        return load_arrays(self.path) if _matches_current_network(entry, self._detector) else None

    def save(self, arrays: Arrays) -> None:
        """Store `arrays` in this installation."""
        save_arrays(self.path, arrays)
        index = _load_index(self.path.parent)
        index[self.path.stem] = {
            "made_for": self._file_settings,
            "probe": self.compute_probe(),
            "code": hash_signal_code(),
            "network_probe": self._detector.compute_network_probe(),
            "network_code": self._detector.hash_network_code(),
        }
        _save_index(self.path.parent)


def _save_index(directory: Path) -> None:
    entries = sorted(_load_index(directory).items())
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries)
    save_text(directory / "index.json", "{\n" + ",\n".join(lines) + "\n}\n")


def _matches_current_signal(entry: dict[str, Any]) -> bool:
    # The probe is slow to start, so it runs only after an edit.
    tags = entry["made_for"].get("preamble_tags", False)
    return entry["code"] == hash_signal_code() or np.allclose(
        entry["probe"], _compute_signal_probe(preamble_tags=tags), atol=1e-4
    )


def _matches_current_network(entry: dict[str, Any], detector: Detector) -> bool:
    # This probe imports torch, so it too runs only after an edit.
    if entry.get("network_code") == detector.hash_network_code():
        return True
    stored_probe, current_probe = entry.get("network_probe", []), detector.compute_network_probe()
    return len(stored_probe) == len(current_probe) and np.allclose(
        stored_probe, current_probe, rtol=1e-4, atol=1e-4
    )


def update_index(detector_class: type[Detector]) -> None:
    """Update the code hashes of the files that are still valid, so that loading need not probe."""
    for name, entry in _load_index(detector_class.bundled_directory).items():
        if not name.startswith(f"{_get_file_prefix(detector_class)}-"):
            continue
        if _matches_current_signal(entry):
            entry["code"] = hash_signal_code()
        file_settings = entry["made_for"]
        keys = file_settings.keys() & LeoSettings.model_fields.keys()
        detector = detector_class(LeoSettings(**{key: file_settings[key] for key in keys}))
        if _matches_current_network(entry, detector):
            entry["network_code"] = detector.hash_network_code()
    if _load_index(detector_class.bundled_directory):
        _save_index(detector_class.bundled_directory)
