"""The manual lists exactly the steps that `replaces` accepts, with their parameters."""

import inspect
import re
from annotationlib import Format
from pathlib import Path

import pytest
from helpers import CHANNEL, always_transmit, get_agent_scores

import raenv
from raenv.core.slot import STAGES

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.glob("*.md")))


def parse_signatures(header):
    """Return the parameters of each function in the first column of tables with `header`."""
    tables = re.findall(rf"^\|[^|\n]*{re.escape(header)} \|.*\n((?:\|.*\n)+)", MANUAL, re.MULTILINE)
    cells = " ".join(line.split("|")[1] for table in tables for line in table.splitlines())
    return {name: names.split(", ") for name, names in re.findall(r"`(\w+)\((.*?)\)`", cells)}


def get_signatures(functions):
    return {
        name: list(inspect.signature(function, annotation_format=Format.STRING).parameters)
        for name, function in functions.items()
    }


def test_manual_lists_every_stage():
    assert parse_signatures("Stage") == get_signatures(STAGES._asdict())


@pytest.mark.parametrize("env_id", list(raenv.TASKS))
def test_manual_lists_every_replaceable_step(env_id):
    system, documented = raenv.TASKS.load(env_id), parse_signatures("Stage")
    for module in system.step_modules:
        documented |= parse_signatures(f"step, in `{module.__name__}`")
    assert documented == get_signatures(system.named_steps())


def test_documented_two_packet_channel_delivers_two_packets_per_slot():
    blocks = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    (block,) = (block for block in blocks if "TwoPacketChannel" in block)
    exec(block, {"__name__": "manual", "raenv": raenv})
    for env_id, nodes, expected in [
        (CHANNEL, 2, 0),
        ("TwoPacketChannel-v0", 2, 2),
        ("TwoPacketChannel-v0", 3, 0),
    ]:
        scores = get_agent_scores(
            env_id, always_transmit, nodes=nodes, deadline_ms=5, seeds=1, slots=10, warmup=0
        )
        assert scores["throughput"] == scores["successes_per_slot"] == expected
