"""Writing and reading ONNX and `torch.export` files. Each imports its libraries on first use."""

import contextlib
import importlib.util
import io
import json
import logging
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from raenv.policies.export.description import Description
from raenv.utils.errors import UsageError

if TYPE_CHECKING:
    import onnxruntime
    from torch.export import ExportedProgram

# The name of the description: a metadata key in ONNX, and an extra file in `torch.export`.
DESCRIPTION_KEY = "raenv.json"

# Maps the input arrays to the output arrays, both in the order of the description.
type Runner = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


class FileFormat(ABC):
    # What the errors about a file of this format add.
    safety_note = ""

    def check_dependencies(self, is_writing: bool) -> None:  # noqa: B027
        """Raise if a library for writing, or else for reading, is not installed."""

    @abstractmethod
    def save_program(self, program: ExportedProgram, description: Description, path: Path) -> None:
        """Write `program` with its `description` to `path`."""

    @abstractmethod
    def read_description(self, content: bytes) -> Description:
        """Return the description in a file's `content`, without unpickling anything."""

    @abstractmethod
    def load_runner(self, content: bytes) -> Runner:
        """Return the function that a file's `content` defines."""


@contextlib.contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """The exporter warns about torch's own deprecations, and that torchvision is absent."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(previous_level)


class OnnxFormat(FileFormat):
    def check_dependencies(self, is_writing: bool) -> None:
        for name in ("onnx", "onnxscript") if is_writing else ("onnxruntime",):
            if importlib.util.find_spec(name) is None:
                raise UsageError(
                    f"An .onnx file needs the package {name}, which is not installed. Install the "
                    "extra `onnx`. In raenv's clone, run: pip install '.[onnx]'"
                )

    def save_program(self, program: ExportedProgram, description: Description, path: Path) -> None:
        import torch

        with _suppress_exporter_warnings():
            onnx_program = torch.onnx.export(
                program,
                input_names=list(description["inputs"]),
                output_names=list(description["outputs"]),
                verbose=False,
            )
        assert onnx_program is not None
        model = onnx_program.model
        onnx_program.rename_axes({str(model.graph.inputs[0].shape[0]): "batch"})  # type: ignore[index]
        for node in model.graph:
            node.metadata_props.clear()  # stack traces, with the paths of this installation
        model.metadata_props[DESCRIPTION_KEY] = json.dumps(description)
        onnx_program.save(path, external_data=False)

    def read_description(self, content: bytes) -> Description:
        metadata = self._create_session(content).get_modelmeta().custom_metadata_map
        return json.loads(metadata[DESCRIPTION_KEY])

    def load_runner(self, content: bytes) -> Runner:
        session = self._create_session(content)
        names = [tensor.name for tensor in session.get_inputs()]
        return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    def _create_session(self, content: bytes) -> onnxruntime.InferenceSession:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class TorchExportFormat(FileFormat):
    safety_note = (
        " Loading a .pt2 file can run pickled code, so pass only files that you trust, or use ONNX."
    )

    def save_program(self, program: ExportedProgram, description: Description, path: Path) -> None:
        import torch

        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it has the paths of this installation
        with path.open("wb") as file:
            torch.export.save(program, file, extra_files={DESCRIPTION_KEY: json.dumps(description)})

    def read_description(self, content: bytes) -> Description:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = {Path(name).name: name for name in archive.namelist()}
            return json.loads(archive.read(names[DESCRIPTION_KEY]))

    def load_runner(self, content: bytes) -> Runner:
        import torch

        from raenv.utils.torch_tools import use_float32_cpu_defaults, use_one_thread

        with use_float32_cpu_defaults():
            module = torch.export.load(io.BytesIO(content)).module()

        def run_module(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            with use_one_thread(), torch.no_grad():
                tensors = (torch.tensor(array, device="cpu") for array in inputs)
                return [output.numpy() for output in module(*tensors)]

        return run_module


FORMATS: dict[str, FileFormat] = {".onnx": OnnxFormat(), ".pt2": TorchExportFormat()}
