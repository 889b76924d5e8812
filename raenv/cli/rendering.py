"""`raenv watch`: one episode as a GIF, or as text."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raenv.core.lookup import make_task
from raenv.envs.single import RandomAccessEnv
from raenv.policies.agents import bind_agent
from raenv.policies.policy import Policy
from raenv.utils.caching import replace_atomically
from raenv.utils.errors import UsageError
from raenv.utils.progress import report_if_slow

_FRAME_MS = 150


def render_episode(
    env_id: str,
    agent: str | None,
    settings: dict[str, Any],
    output_path: Path | None,
    max_frames: int,
    slot_stride: int,
    seed: int,
) -> None:
    """Print one episode, or write it to `output_path` as a GIF, a frame per `slot_stride`."""
    if output_path is not None and output_path.suffix.lower() != ".gif":
        raise UsageError(f"--out {output_path} must end in .gif.")
    task = make_task(env_id, settings)
    name = agent or task.paper_agent
    policy, _ = bind_agent(name, name, task, None)
    env = RandomAccessEnv(
        task.id, "ansi" if output_path is None else "rgb_array", **policy.task.user_settings
    )
    policy.attach_env(env, seed)
    frames = itertools.islice(_iter_frames(env, policy, slot_stride, seed), max_frames)
    if output_path is None:
        for text in frames:
            print(text)
        return
    from PIL import Image

    with report_if_slow(f"Rendering up to {max_frames} frames"):
        first, *rest = (
            Image.fromarray(frame).quantize(32, Image.Quantize.FASTOCTREE) for frame in frames
        )
    with replace_atomically(output_path) as temporary_path:
        first.save(temporary_path, save_all=True, append_images=rest, duration=_FRAME_MS, loop=0)
    print(f"Wrote {1 + len(rest)} frames to {output_path}.")


def _iter_frames(
    env: RandomAccessEnv, policy: Policy, slot_stride: int, seed: int
) -> Iterator[Any]:
    observation, _ = env.reset(seed=seed)
    state, next_frame_slot, ended = None, slot_stride, False
    while not ended:
        action, state = policy.predict(observation, state)
        observation, _, terminated, truncated, _ = env.step(action)
        ended = terminated or truncated
        if ended or (slot := int(env.simulator.batch.states["slot"][0])) >= next_frame_slot:
            yield env.render()
            next_frame_slot = slot_stride if ended else slot + slot_stride
