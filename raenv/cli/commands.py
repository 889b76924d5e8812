"""The commands and their options."""

from pathlib import Path
from typing import Annotated, Any

import typer

from raenv.cli import options
from raenv.cli.options import (
    Algorithm,
    Config,
    Constraints,
    CsvPath,
    EnvId,
    HyperparameterAssignments,
    Jobs,
    JsonPath,
    PlotPath,
    Scheduler,
    SettingAssignments,
)
from raenv.parallel import local_modules
from raenv.utils.caching import save_text
from raenv.utils.errors import UsageError, make_lookup_error
from raenv.utils.progress import report_if_slow

app = typer.Typer(
    help="Reinforcement-learning environments for wireless random access.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command("list")
def list_catalog(env_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None) -> None:
    """Show the environments, agents and scenarios; with an ID, its settings too."""
    from raenv.cli import listing

    local_modules.allow_import(env_id, Path.cwd())
    listing.print_catalog(env_id)


@app.command("check")
def check_system(
    env_id: EnvId,
    sets: SettingAssignments = None,
    constraints: Constraints = None,
    config: Config = None,
) -> None:
    """Look for errors in a system's code, in short episodes that run compiled and as Python."""
    from raenv.engine import env_checker

    local_modules.allow_import(env_id, Path.cwd())
    settings, _ = options.read_settings(env_id, sets, config, constraints=constraints)
    print(f"{env_id} has passed: {'; '.join(env_checker.check(env_id, **settings))}.")


@app.command("compare")
def compare_agents(
    env_id: EnvId,
    agents: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Names, runs or exported files; by default the paper's."),
    ] = None,
    sets: SettingAssignments = None,
    constraints: Constraints = None,
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="NAME=A,B", help="A setting to sweep.")
    ] = None,
    config: Config = None,
    seeds: Annotated[
        str,
        typer.Option(help="A count (default 8), or a list: 3,4,5.", show_default=False),
    ] = "none",
    slots: Annotated[
        int | None, typer.Option(help="Slots measured; by default 2000, in whole periods.")
    ] = None,
    warmup: Annotated[
        int | None, typer.Option(help="Slots run before those; by default until warmed up.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="Add paired differences from it.")] = None,
    per_seed: Annotated[bool, typer.Option("--per-seed", help="A row for each seed.")] = False,
    metrics: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="The metrics to show.")
    ] = None,
    csv: CsvPath = None,
    json: JsonPath = None,
    plot: PlotPath = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Score agents on the same environments, with 95% intervals."""
    from raenv.cli import output
    from raenv.core.lookup import load_system
    from raenv.evaluation import comparison
    from raenv.reports import tables

    local_modules.allow_import(env_id, Path.cwd())
    settings, sweep_axes = options.read_settings(
        env_id, sets, config, "sweep", constraints=constraints
    )
    metric_names = options.split_names(metrics) or None
    for name in metric_names or ():
        if not tables.find_column_metric(name):
            raise make_lookup_error("metric", name, tables.collect_registered_metrics())
    files = output.OutputFiles(csv, json, plot)
    table = comparison.compare(
        env_id,
        options.split_names(agents) or load_system(env_id).rivals,
        sweep=sweep_axes | options.parse_assignments(sweep, "--sweep"),
        seeds=options.parse_assignments([f"seeds={seeds}"], "--seeds")["seeds"],
        slots=slots,
        warmup=warmup,
        n_jobs=jobs,
        scheduler=scheduler,
        per_seed=per_seed,
        baseline=baseline,
        **settings,
    )
    files.write(table, metric_names)
    output.print_table(table, metric_names)


@app.command("train")
def train_agent(
    env_id: Annotated[str | None, typer.Argument(metavar="ID")] = None,
    sets: SettingAssignments = None,
    constraints: Constraints = None,
    config: Config = None,
    algo: Algorithm = None,
    per_terminal: Annotated[
        bool, typer.Option("--per-terminal", help="A sub-environment per terminal.")
    ] = False,
    steps: Annotated[int | None, typer.Option(help="Steps; with --resume, steps more.")] = None,
    hyper: HyperparameterAssignments = None,
    seed: Annotated[int | None, typer.Option(help="The training seed (default 0).")] = None,
    seeds: Annotated[int | None, typer.Option(help="Train this many, from --seed up.")] = None,
    out: Annotated[Path | None, typer.Option(help="Run directory, in runs/ if unset.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Resume this run directory.")] = None,
    csv: CsvPath = None,
    json: JsonPath = None,
    plot: PlotPath = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Train with Stable-Baselines3, then compare the result with the paper's and simple rules."""
    if resume is None and env_id is None:
        raise UsageError("ID is missing; expected an environment id, or --resume DIRECTORY.")
    overrides = options.parse_assignments(hyper, "--hyper")
    new_run_options = sets, constraints, config, algo, seed, seeds, out, per_terminal or None
    has_new_run_option = any(option is not None for option in new_run_options)
    if resume and (has_new_run_option or overrides.keys() - {"device"}):
        raise UsageError(
            "A resumed run keeps its settings, seed and directory; only --steps and "
            "--hyper device=NAME apply."
        )
    from raenv.cli import output, training

    local_modules.allow_import(env_id, Path.cwd())
    files, workers = output.OutputFiles(csv, json, plot), {"n_jobs": jobs, "scheduler": scheduler}
    if resume:
        table, summary = training.resume_training(
            resume, env_id, steps, workers, overrides.get("device")
        )
    else:
        assert env_id is not None
        settings, hyperparameters = options.read_settings(
            env_id, sets, config, "hyperparameters", constraints=constraints
        )
        hyperparameters |= overrides | ({} if steps is None else {"steps": steps})
        hyperparameters |= {"per_terminal": True} if per_terminal else {}
        seed_range = range(seed or 0, (seed or 0) + (1 if seeds is None else seeds))
        algorithm = options.normalize_algorithm_name(algo)
        table, summary = training.start_training(
            env_id, settings, algorithm, hyperparameters, seed_range, out, workers
        )
    files.write(table)
    output.print_table(table)
    print(summary)


@app.command("export")
def export_agent(
    env_id: EnvId,
    agent: Annotated[str, typer.Option(help="A run directory, or pretrained.")],
    out: Annotated[Path, typer.Option(help="The file: .onnx, or .pt2 for torch.export.")],
    sets: SettingAssignments = None,
    config: Config = None,
) -> None:
    """Write a trained policy to a file that runs without raenv."""
    from raenv_agents.exporting import export_policy

    local_modules.allow_import(env_id, Path.cwd())
    settings, _ = options.read_settings(env_id, sets, config)
    print(f"The policy is {export_policy(agent, env_id, out, **settings)}.")


@app.command("benchmark")
def run_benchmark(
    algo: Algorithm = None,
    hyper: HyperparameterAssignments = None,
    trainings: Annotated[
        int | None, typer.Option(help="For each task; by default 3, or 1 with --quick.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A sixteenth of each budget.")] = False,
    tasks: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Enter only these tasks.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Entry directories; by default the bundled ones."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The directory; by default in results/.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Train on each task of the suite, and give one score. An interrupted run resumes."""
    from raenv_baselines.benchmark import algorithms, report

    keywords: dict[str, Any] = {
        "trainings": trainings,
        "quick": quick,
        "tasks": options.split_names(tasks) or None,
        "against": options.split_names(against) or None,
        "n_jobs": -1 if jobs is None else jobs,
        "scheduler": scheduler,
    }
    hyperparameters = options.parse_assignments(hyper, "--hyper")
    algorithm = options.normalize_algorithm_name(algo)
    entry, out = algorithms.benchmark_algorithm(algorithm, hyperparameters, out, **keywords)
    print(entry, *report.list_caveats(entry), sep="\n")
    print(f"The report is {out / report.REPORT_FILE}.")


@app.command("reproduce")
def reproduce_paper(
    paper: Annotated[str, typer.Argument(help="leo, mimo or tr37868.")],
    only: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Items, such as fig7 or table2.")
    ] = None,
    agent: Annotated[Path | None, typer.Option(help="A run directory to plot as well.")] = None,
    out: Annotated[Path, typer.Option(help="Where the results go.")] = Path("results"),
    quick: Annotated[bool, typer.Option("--quick", help="Coarse grids, to try it out.")] = False,
    full: Annotated[bool, typer.Option("--full", help="The paper's grids and recipes.")] = False,
    all_k: Annotated[bool, typer.Option("--all-k", help="Every K in LEO's Table II.")] = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Make a paper's tables and figures, and a report. An interrupted run resumes."""
    if quick and full:
        raise UsageError("--quick and --full are both set; expected at most one.")
    if all_k and paper != "leo":
        raise UsageError(f"--all-k has no effect with paper={paper!r}; expected 'leo'.")
    from raenv_baselines.papers import item, runner

    run_options = item.Options("quick" if quick else "full" if full else "default", all_k)
    report = runner.reproduce(
        paper,
        out,
        run_options,
        options.split_names(only),
        agent,
        -1 if jobs is None else jobs,
        scheduler,
    )
    print(f"The report is {report}.")


@app.command("watch")
def render_agent(
    env_id: EnvId,
    agent: Annotated[
        str | None, typer.Option(help="A name or a run directory; by default the paper's.")
    ] = None,
    sets: SettingAssignments = None,
    constraints: Constraints = None,
    config: Config = None,
    out: Annotated[Path | None, typer.Option(help="Write a GIF; otherwise print text.")] = None,
    frames: Annotated[int, typer.Option(min=1, max=2000, help="Frames at most.")] = 100,
    every: Annotated[int, typer.Option(min=1, help="Slots between frames.")] = 1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Watch an agent, slot by slot."""
    from raenv.cli import rendering

    local_modules.allow_import(env_id, Path.cwd())
    settings, _ = options.read_settings(env_id, sets, config, constraints=constraints)
    rendering.render_episode(env_id, agent, settings, out, frames, every, seed)


@app.command("leaderboard")
def write_leaderboard(
    out: Annotated[
        Path | None, typer.Option(help="Write the page, and ladders.png beside it; or print it.")
    ] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Score the pretrained policies against the baselines in every scenario, as Markdown."""
    from raenv_baselines.benchmark.leaderboard import build_leaderboard, load_ranked_entries
    from raenv_baselines.benchmark.report import save_score_figure

    page = build_leaderboard(-1 if jobs is None else jobs, scheduler)
    if out is None:
        print(page)
    else:
        save_text(out, page)
        save_score_figure(out.parent, load_ranked_entries())


@app.command("rebuild")
def rebuild_artifacts(
    names: Annotated[list[str], typer.Argument(help="Such as cnn, mlp-sucre, leo-burst, or all.")],
) -> None:
    """Rebuild bundled weights and tables, overwriting those in this installation."""
    from raenv_baselines.rebuilding import ARTIFACTS

    for name in set(names) - {"all", *ARTIFACTS}:
        raise make_lookup_error("bundled item", name, ARTIFACTS)
    for name in ARTIFACTS if "all" in names else names:
        with report_if_slow(f"Rebuilding {name}"):
            ARTIFACTS[name]()
        print(f"Rebuilt {name}.")
