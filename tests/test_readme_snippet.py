"""The README's Python snippet, at its full size."""

import re
from pathlib import Path

import pytest

from raenv.compiler.kernels import Kernel


@pytest.mark.slow
def test_snippet_beats_p_star_with_one_kernel(tmp_path, monkeypatch):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    (snippet,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    kernel_keys, bind_batch, namespace = set(), Kernel.bind_batch, {}

    def record_key(kernel, batch):
        kernel_keys.add(kernel.key)
        return bind_batch(kernel, batch)

    monkeypatch.setattr(Kernel, "bind_batch", record_key)
    monkeypatch.chdir(tmp_path)
    exec(snippet, namespace)
    delays = namespace["table"].pivot(index="arrivals", columns="agent", values="delay_ms")
    assert (delays["PPO"] < delays["p-star"] - 1).all(), delays
    assert len(kernel_keys) == 1
