"""Detectors that are neural networks. torch is imported only to train or run one."""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from raenv.core.setting_values import describe_value
from raenv.leo.detectors.base import Detector
from raenv.leo.detectors.bundled_files import BundledFile, build_settings_key, hash_signal_code
from raenv.leo.detectors.recipes import (
    TRAINING_SNRS_DB,
    Recipe,
    compute_training_snrs_db,
    draw_labelled_zones,
)
from raenv.leo.settings import LeoSettings
from raenv.utils.caching import (
    Arrays,
    compute_content_digest,
    compute_digest,
    compute_source_digest,
    load_or_compute_arrays,
)
from raenv.utils.errors import UsageError

if TYPE_CHECKING:
    from torch import nn

    from raenv.leo.detectors.fast_layers import Layer

_SAMPLES_SEED = 20_001
# Weights are trained under these. Doppler, power error and SNR may then vary around them.
_WEIGHT_SETTINGS = (
    *("antennas", "max_multiplicity", "channel", "delay_spread_ns", "cyclic_shift"),
    *("timing_error_samples", "zc_length", "bandwidth_mhz", "preamble_tags"),
)
_hash_source = functools.cache(
    compute_source_digest
)  # a later edit does not change the loaded code


class NetworkDetector(Detector):
    """Takes the class with the largest score."""

    sensitivity_snr_db = TRAINING_SNRS_DB[-1]

    @abstractmethod
    def compute_scores(self, zones: np.ndarray) -> np.ndarray:
        """Compute the network's outputs, as (zones, classes)."""

    def classify(self, zones: np.ndarray, snr_db: float) -> np.ndarray:
        scores = self.compute_scores(zones)
        expected = (len(zones), self.settings.max_multiplicity + 1)
        if scores.shape != expected or np.isnan(scores).any():
            description = "NaN" if scores.shape == expected else f"shape {scores.shape}"
            raise UsageError(
                f"detector={describe_value(self.settings.detector)} returned {description}; for "
                f"zones of shape {zones.shape} it must return finite scores of shape {expected}."
            )
        return scores.argmax(axis=1)


class ModuleDetector(NetworkDetector):
    """A copy of the user's torch module."""

    def __init__(self, settings: LeoSettings) -> None:
        from torch import nn

        super().__init__(settings)
        if not isinstance(settings.detector, nn.Module):
            raise UsageError(
                f"detector={describe_value(settings.detector)} must be a name or a torch module."
            )
        self.network = copy.deepcopy(settings.detector).cpu().eval()

    def compute_scores(self, zones: np.ndarray) -> np.ndarray:
        from raenv.utils.torch_tools import run_network

        return run_network(self.network, zones)

    def get_cache_key(self) -> object:
        """Return a hash of its weights, and of its scores on fixed zones, which cover its code."""
        return self._fingerprint

    @functools.cached_property
    def _fingerprint(self) -> str:
        zones, _ = draw_labelled_zones(
            self.settings, 1024, TRAINING_SNRS_DB, np.random.default_rng(0)
        )
        weights = {name: value.numpy() for name, value in self.network.state_dict().items()}
        return compute_content_digest(weights | {"": self.compute_scores(zones)})


class TrainedDetector(NetworkDetector):
    """A network whose weights are bundled, or are trained on first use and cached."""

    default_recipe: ClassVar[Recipe]
    reads_snr = False
    # The file that defines the network: a change to it invalidates the weights and tables.
    network_source = Path(__file__).with_name("networks.py")

    def __init__(
        self,
        settings: LeoSettings,
        recipe: Recipe | None = None,
        snrs_db: Sequence[float] | None = None,
    ) -> None:
        super().__init__(settings)
        snrs_db = snrs_db or compute_training_snrs_db(settings)
        self.recipe, self.snrs_db = recipe or self.default_recipe, tuple(map(float, snrs_db))

    def describe_variant(self) -> dict[str, Any]:
        training = {"recipe": list(self.recipe), "training_snrs_db": list(self.snrs_db)}
        return build_settings_key(self.settings, _WEIGHT_SETTINGS) | training

    def hash_network_code(self) -> str:
        return _hash_source(self.network_source)

    def compute_network_probe(self) -> list[float]:
        """Compute its scores for fixed zones, with random weights seeded by their names."""
        from raenv.utils.torch_tools import load_network, run_network, use_seed

        with use_seed(0):
            shapes = {name: value.shape for name, value in self.build().state_dict().items()}
        rng = np.random.default_rng(int(compute_digest(list(shapes)), 16))
        weights = {
            name: rng.normal(size=shape) / math.sqrt(math.prod(shape[1:]))
            for name, shape in shapes.items()
        }
        zones = rng.random((2, self.settings.antennas, self.settings.cyclic_shift), np.float32)
        scores = run_network(load_network(self.build, weights), zones)
        return scores.ravel().astype(float).round(5).tolist()

    def get_weights_file(self) -> BundledFile:
        return BundledFile(self, "weights", {})

    @abstractmethod
    def build(self) -> nn.Module:
        """Build the untrained network."""

    def draw_training_zones(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw `count` training zones and their classes. They do not depend on the network."""
        settings = self.settings.model_copy(update={"residual_doppler_hz": 0, "power_error_db": 0})
        return draw_labelled_zones(
            settings, count, self.snrs_db, np.random.default_rng(_SAMPLES_SEED)
        )

    def train(self) -> Arrays:
        from raenv.leo.detectors.training import train_network

        zones, classes = self.draw_training_zones(self.recipe.samples)
        label = f"the {self.settings.detector} detector"
        network = train_network(self.build, zones, classes, self.recipe, label)
        return {name: tensor.numpy() for name, tensor in network.state_dict().items()}

    @functools.cached_property
    def weights(self) -> Arrays:
        return self.get_weights_file().load() or load_or_compute_arrays(
            "weights", self._cache_name, self.train
        )

    @property
    def _cache_name(self) -> str:
        key = compute_digest(self.describe_variant(), hash_signal_code(), self.hash_network_code())
        return f"{type(self).__name__}-weights-{key}"

    @functools.cached_property
    def network(self) -> nn.Module:
        from raenv.utils.torch_tools import load_network

        return load_network(self.build, self.weights)

    @functools.cached_property
    def _fast_network(self) -> Layer:
        from raenv.leo.detectors.fast_layers import build_fast_network

        return build_fast_network(
            self.network, (self.settings.antennas, self.settings.cyclic_shift)
        )

    def compute_scores(self, zones: np.ndarray) -> np.ndarray:
        from raenv.utils.torch_tools import run_network

        return run_network(self._fast_network, zones)

    def get_cache_key(self) -> object:
        return [self._cache_name, compute_content_digest(self.weights)]

    def prepare(self) -> None:
        _ = self.weights


class CnnDetector(TrainedDetector):
    """The paper's 1D CNN."""

    default_recipe = Recipe(400_000, 8, 256, 1e-2)

    def build(self) -> nn.Module:
        from raenv.leo.detectors.networks import build_paper_cnn

        settings = self.settings
        return build_paper_cnn(
            settings.antennas, settings.cyclic_shift, settings.max_multiplicity + 1
        )


class SetNetDetector(TrainedDetector):
    """A smaller network that treats the antennas as a set."""

    default_recipe = Recipe(400_000, 8, 256, 1e-2)

    def build(self) -> nn.Module:
        from raenv.leo.detectors.networks import SetNet

        return SetNet(self.settings.max_multiplicity + 1)
