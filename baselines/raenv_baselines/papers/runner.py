"""Run a paper's items and write its report. Job results are cached, so a run can be resumed."""

import functools
import itertools
import json
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import raenv
import raenv_agents
from raenv.catalog.registry import LEO_UE, MIMO, SATELLITE
from raenv.parallel.jobs import run_jobs
from raenv.reports.styles import apply_journal_style
from raenv.reports.tables import escape_markdown, format_markdown_table, write_csv
from raenv.utils.caching import compute_digest, compute_source_digest, replace_atomically, save_text
from raenv.utils.errors import make_lookup_error
from raenv.utils.progress import track_progress
from raenv_baselines.papers.item import Item, Job, Options, Rows
from raenv_baselines.papers.plotting import draw_table
from raenv_baselines.papers.user_agent import load_user_agent


class Paper(NamedTuple):
    title: str
    env_ids: tuple[str, ...]
    modules: tuple[str, ...]


PAPERS = {
    "leo": Paper(
        "Random Access for LEO Satellite Communication Systems via Deep Learning",
        (SATELLITE, LEO_UE),
        ("leo_detectors", "leo_access"),
    ),
    "mimo": Paper(
        "A Neural Network-Based Random Access Protocol for Crowded Massive MIMO Systems",
        (MIMO,),
        ("mimo_classifier", "mimo_access"),
    ),
    "tr37868": Paper("3GPP TR 37.868: random access under machine-type traffic", (), ("tr37868",)),
}
_MAX_SERIAL_JOBS = 20
_EFFORT_LABELS = {"quick": "`--quick`", "default": "the default effort", "full": "`--full`"}


def load_items(paper: str) -> dict[str, Item]:
    """Return the tables and figures of `paper`, by name."""
    if paper not in PAPERS:
        raise make_lookup_error("paper", paper, PAPERS)
    modules = (f"{__package__}.{module}:ITEMS" for module in PAPERS[paper].modules)
    return {name: item for path in modules for name, item in pkgutil.resolve_name(path).items()}


def reproduce(
    paper: str,
    output_directory: Path,
    options: Options,
    only: Sequence[str] = (),
    agent: Path | None = None,
    n_jobs: int | None = 1,
    scheduler: str | None = None,
) -> Path:
    """Write each item's CSV, PNG and PDF, and return the path of the report.

    The report covers every item in `output_directory`, including those of earlier runs.

    Args:
        paper: a key of `PAPERS`.
        output_directory: where the files and the cached job results go.
        options: the effort level.
        only: the names of the items to run; all of them if empty.
        agent: a run directory whose policy is added to the figures.
        n_jobs, scheduler: as in `compare`.
    """
    items = load_items(paper)
    for name in set(only) - items.keys():
        raise make_lookup_error("item", name, items)
    if agent is not None:
        user_agent = load_user_agent(agent, paper, PAPERS[paper].env_ids)
        options = Options(options.effort, options.all_classes, user_agent)
    cache_directory = output_directory / ".parts"
    jobs_by_item = {
        name: {
            cache_directory / f"{_compute_cache_key(job)}.json": job
            for job in items[name].create_jobs(options)
        }
        for name in only or items
    }
    # Interleave the items, so that workers seldom block on the same training or compilation.
    interleaved_jobs = itertools.zip_longest(*(jobs.items() for jobs in jobs_by_item.values()))
    ordered_jobs = filter(None, itertools.chain.from_iterable(interleaved_jobs))
    pending_jobs = {path: job for path, job in ordered_jobs if _load_cached_rows(path) is None}
    cache_directory.mkdir(parents=True, exist_ok=True)
    if n_jobs is None and len(pending_jobs) > _MAX_SERIAL_JOBS:
        n_jobs = -1
    with track_progress(f"Running {len(pending_jobs)} jobs", len(pending_jobs)) as advance:
        results = run_jobs(list(pending_jobs.values()), n_jobs, scheduler)
        for path, rows in zip(pending_jobs, results, strict=True):
            save_text(path, json.dumps(rows))
            advance(1)
    write_jobs = []
    for name, jobs in jobs_by_item.items():
        table = pd.DataFrame([row for path in jobs for row in _load_cached_rows(path) or ()])
        write_jobs.append(
            functools.partial(_write_item, table, options, output_directory.resolve(), paper, name)
        )
    # Draw in parallel only if local workers are already running.
    worker_count = n_jobs if len(pending_jobs) > _MAX_SERIAL_JOBS and scheduler is None else 1
    for name, section in zip(jobs_by_item, run_jobs(write_jobs, worker_count), strict=True):
        save_text(cache_directory / f"{paper}-{name}.md", section)

    section_paths = (cache_directory / f"{paper}-{name}.md" for name in items)
    header = (
        f"# {PAPERS[paper].title}\n\n"
        f"These tables and figures are from `raenv reproduce {paper}`. A ± and a band are 95%\n"
        "intervals. An ordering counts as decided only where the two intervals are apart.\n"
        "Nothing is tuned to make a claim hold.\n"
    )
    section_texts = [path.read_text(encoding="utf-8") for path in section_paths if path.exists()]
    report_path = output_directory / f"{paper}-report.md"
    save_text(report_path, "\n".join([header, *section_texts]))
    return report_path


@functools.cache
def _compute_code_digest() -> str:
    """Return a digest of the source code and the bundled weights, on which results depend."""
    packages = [Path(module.__file__ or "").parent for module in (raenv, raenv_agents)]
    packages.append(Path(__file__).parents[1])
    files = [file for package in packages for file in sorted(package.rglob("*.safetensors"))]
    return compute_digest(
        compute_source_digest(*packages),
        [compute_digest(file.read_bytes().hex()) for file in files],
    )


def _compute_cache_key(job: Job) -> str:
    return compute_digest(job.func.__name__, job.args, job.keywords, _compute_code_digest())


def _load_cached_rows(path: Path) -> Rows | None:
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return None


def _write_item(
    table: pd.DataFrame, options: Options, output_directory: Path, paper: str, name: str
) -> str:
    """Write an item's files, and return its section of the report."""
    item, stem = load_items(paper)[name], f"{paper}-{name}"
    write_csv(table, output_directory / f"{stem}.csv")
    with apply_journal_style():
        if item.format_table:
            cells = item.format_table(table)
            figure, body = draw_table(cells), format_markdown_table(cells)
        else:
            assert item.draw_figure
            figure, body = item.draw_figure(table), f"![{item.title}]({stem}.png)\n"
        for suffix in ("png", "pdf"):
            with replace_atomically(output_directory / f"{stem}.{suffix}") as temporary_path:
                figure.savefig(temporary_path, dpi=200)
    method = f"Run with {_EFFORT_LABELS[options.effort]}: {item.describe_method(options)}"
    method += f" Data: [CSV]({stem}.csv)."
    if options.agent and options.agent.name in set(table.get("agent", ())):
        method += f" Your policy is {escape_markdown(options.agent.name)}."
    lines = [f"## {item.title}\n", f"{method}\n", body]
    if claims := list(item.check_claims(table)):
        lines.append(
            format_markdown_table(pd.DataFrame(claims, columns=["The reference", "Here", ""]))
        )
    return "\n".join(lines)
