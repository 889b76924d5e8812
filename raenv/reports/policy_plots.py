"""Plots of policies: a station's action against the load, and a UE's decision region."""

import copy
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from raenv.core.lookup import load_system
from raenv.core.records import NEVER, TRAFFIC_CHUNK
from raenv.core.system import System
from raenv.engine.simulator import Simulator
from raenv.evaluation.plan import plan_rows
from raenv.evaluation.rollout import iter_steps, make_policy_simulator
from raenv.policies.agents import Agent, normalize_agents
from raenv.policies.policy import Context, Policy
from raenv.reports.styles import DASHES, apply_journal_style, assign_styles, escape_mathtext, figure
from raenv.reports.tables import get_column_label, get_display_name
from raenv.utils.errors import UsageError, make_lookup_error, validate_integer
from raenv.utils.progress import report_if_slow
from raenv.utils.seeds import evaluation_seed

_ENV_COUNT, _SLOTS, _BIN_COUNT, _MAX_CELLS, _MAX_LINES = 24, range(300, 800), 12, 60, 3
_WINDOW_SLOTS = 16
# The colormap excludes white, which marks unvisited states.
_COLORMAP = LinearSegmentedColormap.from_list("probability", ["#F3E7B3", "#6BAED6", "#08306B"])
# These would be taken for metrics.
_CONTROL_LABELS = {"attempts": "Attempt limit"}


def plot_policy(
    env_id: str,
    agents: object,
    *,
    x: str | None = None,
    y: str | None = None,
    choice: int | None = None,
    width: str | float | None = None,
    **settings: object,
) -> Figure:
    """Plot the actions of `agents` and of the paper's agent.

    For a station, each control gets a panel with its mean value against the new UEs per slot. For
    UEs, each agent gets a panel with its probability of sending, over two entries of the
    observation. A cell holds the mean over the agent's decisions in it, or is blank.

    Args:
        env_id: the environment, to which `settings` belong.
        agents: as in `compare`.
        x, y: for UEs, the two entries. "class" stands for the entries class_1 to class_K.
        choice: for UEs, draw the probability of this one choice.
        width: a journal's "column" or "page", or inches; by default as the panels need.
    """
    agent_list = normalize_agents(agents)
    if any(agent.stations for agent in agent_list):
        raise UsageError(
            "agents includes an Agent with station=; plot_policy draws one side, so pass either "
            "the UEs' policy or the station's."
        )
    paper_agent = load_system(env_id).paper_agent
    agent_list += [Agent(paper_agent)] * all(agent.name != paper_agent for agent in agent_list)
    rows = plan_rows(env_id, agent_list, None, settings, None)
    policies = {row.agent.name: row.policies[0] for row in rows}
    with apply_journal_style(), report_if_slow("Running the policies"):
        if rows[0].policies[0].task.ues_decide:
            return _draw_regions(policies, paper_agent, x, y, choice, width)
        if (x, y, choice) != (None, None, None):
            raise UsageError(
                f"x={x!r}, y={y!r} and choice={choice!r} are for UEs; expected None, because on "
                f"{env_id} the station decides."
            )
        return _draw_actions(policies, width)


def _create_panels(
    panel_count: int, width: str | float | None, **options: Any
) -> tuple[Figure, list[Any]]:
    column_count = panel_count if panel_count <= 3 else 2 if panel_count == 4 else 3
    row_count = -(-panel_count // column_count)
    root_figure = figure(width or ("column" if panel_count == 1 else "page"), 0.3 + 2.2 * row_count)
    panels = list(root_figure.subplots(row_count, column_count, squeeze=False, **options).flat)
    for unused_panel in panels[panel_count:]:
        unused_panel.remove()
    return root_figure, panels[:panel_count]


def _get_first_slot(task: System) -> int:
    """Return the first slot to plot: 0 for finite traffic, and otherwise after a warm-up."""
    return 0 if task.traffic.slots < NEVER else _SLOTS.start


def _iter_rollout(policy: Policy) -> Iterator[Simulator]:
    """Yield the simulator at each step, with its environments spread over the range of loads."""
    seeds = [evaluation_seed(index) for index in range(_ENV_COUNT)]
    simulator = make_policy_simulator(policy, seeds, _SLOTS)
    simulator.restart(range(_ENV_COUNT), np.linspace(0, 1, _ENV_COUNT).tolist())
    first_slot = _get_first_slot(policy.task)
    for _ in iter_steps(policy, simulator, seeds):
        slot = simulator.batch.states["slot"].max()
        if slot >= min(policy.task.traffic.slots, _SLOTS.stop if first_slot else NEVER):
            return
        if slot >= first_slot:
            yield simulator


def _expand_load_range(task: System) -> System:
    """Return `task` with a fixed load replaced by the range from 0.1 to 1.5 times that load."""
    settings = task.settings
    load = getattr(settings, settings.load_setting)
    if settings.ue_classes or not settings.has_load or isinstance(load, tuple):
        return task
    return task.with_settings(
        **{settings.load_setting: (type(load)(load / 10), type(load)(1.5 * load))}
    )


def _compute_mean_actions(policy: Policy) -> dict[str, pd.DataFrame]:
    """Return a table for each control, with its mean values indexed by load."""
    policy.task = _expand_load_range(policy.task)
    actions, loads, values = policy.task.actions, [], []
    for simulator in _iter_rollout(policy):
        batch = simulator.batch
        first_slot = batch.states["slot"].max() % TRAFFIC_CHUNK // _WINDOW_SLOTS * _WINDOW_SLOTS
        loads.append(batch.arrivals[:, first_slot : first_slot + _WINDOW_SLOTS].mean(axis=1))
        values.append(simulator.actions.copy())
    if not loads:
        raise UsageError(
            f"The traffic is too short: {policy.task.traffic.slots} slots give no action to plot."
        )
    load, action_rows = np.concatenate(loads), np.concatenate(values)
    bins = np.minimum(_BIN_COUNT * (load - load.min()) // (np.ptp(load) or 1), _BIN_COUNT - 1)
    mean_loads = pd.Series(load).groupby(bins).mean()
    return {
        name: pd.DataFrame(control_values, columns=names).groupby(bins).mean().set_index(mean_loads)
        for name, (names, control_values) in actions.physical_rows(action_rows).items()
    }


def _draw_actions(policies: dict[str, Policy], width: str | float | None) -> Figure:
    means = {name: _compute_mean_actions(policy) for name, policy in policies.items()}
    controls = list(dict.fromkeys(control for tables in means.values() for control in tables))
    root_figure, panels = _create_panels(len(controls), width)
    for control, panel in zip(controls, panels, strict=True):
        for name, (colour, marker, dash) in assign_styles(means).items():
            table = means[name].get(control, pd.DataFrame()).iloc[:, :_MAX_LINES]
            for index, (owner, values) in enumerate(table.items()):
                panel.plot(
                    values,
                    color=colour,
                    marker=marker,
                    markerfacecolor="none",
                    markersize=4,
                    linewidth=1.1,
                    linestyle=DASHES[index] if owner else dash,
                    label=escape_mathtext(", ".join(filter(None, [get_display_name(name), owner]))),
                )
        panel.set(
            xlabel=get_column_label("arrivals"),
            ylabel=_CONTROL_LABELS.get(control) or get_column_label(control),
        )
        panel.grid(alpha=0.3)
        if len(panels) > 1:
            panel.legend(fontsize=7, handlelength=3)
    if len(panels) == 1:
        root_figure.legend(loc="outside upper center", ncols=2, frameon=False, handlelength=3)
        root_figure.set_figheight(root_figure.get_figheight() + 0.5)
    return root_figure


def _collect_decisions(policy: Policy, x: str, y: str, choice: int | None) -> np.ndarray:
    """Return the x, y and probability of each decision in a rollout, as (decisions, 3)."""
    task, recording_policy = policy.task, copy.copy(policy)
    decisions, first_slot = [np.empty((0, 3))], _get_first_slot(task)

    def decide(observations: np.ndarray, context: Context) -> np.ndarray:
        outputs = policy.decide(observations, context)
        if context.step < first_slot:
            return outputs
        probabilities = task.actions.from_policy(np.asarray(outputs)).astype(float)
        probability = probabilities[:, choice - 1] if choice else probabilities.sum(axis=1)
        rows = np.c_[
            _get_entry(task, x, observations),
            _get_entry(task, y, observations),
            1 - probability if choice == 0 else probability,
        ]
        decisions.append(rows[observations[:, 0] >= 0])  # a terminal at -1 is idle
        return outputs

    recording_policy.decide = decide  # type: ignore[method-assign]
    for _ in _iter_rollout(recording_policy):
        pass
    return np.concatenate(decisions)


def _get_entry(task: System, name: str, observations: np.ndarray) -> np.ndarray:
    names = list(task.bounds)
    if name in names[1:]:
        return observations[:, names.index(name)]
    if name != "class" or "class_1" not in names:
        raise make_lookup_error("entry of the observation", name, names[1:])
    columns = [index for index, entry in enumerate(names) if re.fullmatch(r"class_\d+", entry)]
    return observations[:, columns].argmax(axis=1) + 1


def _compute_cell_edges(values: np.ndarray) -> np.ndarray:
    """Return the cell edges of an axis, with a cell per value up to `_MAX_CELLS` values."""
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    levels = np.unique(values[(low <= values) & (values <= high)])
    if len(levels) > _MAX_CELLS:
        return np.linspace(low, high, _MAX_CELLS + 1)
    gaps = np.diff(levels) if len(levels) > 1 else np.ones(1)
    return np.r_[low - gaps[0] / 2, (levels[1:] + levels[:-1]) / 2, high + gaps[-1] / 2]


def _compute_cell_means(
    decisions: np.ndarray, x_edges: np.ndarray, y_edges: np.ndarray
) -> np.ndarray:
    x, y, probability = decisions.T
    sums, counts = (
        np.histogram2d(y, x, (y_edges, x_edges), weights=weights)[0]
        for weights in (probability, None)
    )
    return sums / np.ma.masked_equal(counts, 0)


def _draw_regions(
    policies: dict[str, Policy],
    paper_agent: str,
    x: str | None,
    y: str | None,
    choice: int | None,
    width: str | float | None,
) -> Figure:
    task = policies[paper_agent].task
    default_axes = task.base_names[1], task.base_names[-1], None
    default_x, default_y, default_choice = task.policy_axes or default_axes
    x, y, choice = x or default_x, y or default_y, default_choice if choice is None else choice
    if choice is not None:
        validate_integer("choice", choice, 0, task.actions.slot_values)
    decisions = {
        name: _collect_decisions(policy, x, y, choice) for name, policy in policies.items()
    }
    if not all(map(len, decisions.values())):
        raise UsageError(f"No UE had a decision to make in {_ENV_COUNT} episodes. Raise the load.")
    x_edges, y_edges = map(_compute_cell_edges, np.concatenate(list(decisions.values())).T[:2])
    probabilities = {
        name: _compute_cell_means(values, x_edges, y_edges) for name, values in decisions.items()
    }
    root_figure, panels = _create_panels(len(policies), width, sharex=True, sharey=True)
    reference = probabilities[paper_agent]
    has_boundary = (
        reference.shape == (_MAX_CELLS, _MAX_CELLS) and reference.min() < 0.5 < reference.max()
    )
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in (x_edges, y_edges)]
    for (name, values), panel in zip(probabilities.items(), panels, strict=True):
        mesh = panel.pcolormesh(
            x_edges, y_edges, values, cmap=_COLORMAP, vmin=0, vmax=1, rasterized=True
        )
        if has_boundary and name != paper_agent:
            panel.contour(
                *centres, reference, [0.5], colors="#D55E00", linestyles="--", linewidths=1
            )
        panel.set(
            title=escape_mathtext(get_display_name(name)),
            xlabel=get_column_label(x),
            ylabel=get_column_label(y),
        )
        panel.label_outer()
    action_name = "sending" if choice is None else f"choice {choice}"
    root_figure.colorbar(mesh, ax=panels, label=f"Probability of {action_name}")
    return root_figure
