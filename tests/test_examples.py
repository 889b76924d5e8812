"""The examples and the manual's snippets run, at small sizes."""

import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from annotationlib import Format
from pathlib import Path

import nbclient
import nbformat
import pytest

import raenv
from raenv_agents import training
from raenv_baselines.fitting import policies

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The other examples take only their size.
ARGUMENTS = {"iot_capacity": ["60", "4"], "orbit_day": ["sparse", "600"]}


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.compiled
@pytest.mark.usefixtures("short_evaluation", "coarse_tables")
@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_example_script_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script.name, *ARGUMENTS.get(script.stem, ["1000"])])
    monkeypatch.setattr(policies.TunedRule, "budget_seconds", 1)
    # Workers have their own tests, and each would spend seconds on its imports.
    compare = raenv.compare
    monkeypatch.setattr(
        raenv, "compare", lambda *args, **kwargs: compare(*args, **kwargs | {"n_jobs": 1})
    )
    find_front, options = raenv.find_pareto_front, {"limits": [0.82], "n_jobs": 1}
    monkeypatch.setattr(
        raenv, "find_pareto_front", lambda *args, **kwargs: find_front(*args, **kwargs | options)
    )
    runpy.run_path(script, run_name="__main__")
    assert "agent" in capsys.readouterr().out
    if script.stem == "results_section" and shutil.which("pdflatex"):
        command = ["pdflatex", "-halt-on-error", "-jobname=table", "results.tex"]
        subprocess.run(command, cwd=tmp_path, check=True, input=b"")


@pytest.mark.slow
def test_notebook_runs_and_outputs_figure(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("120_000", "1").replace("n_jobs=2", "seeds=2")
    nbclient.execute(notebook, cwd=tmp_path)
    assert "image/png" in notebook.cells[-1].outputs[0].data


@pytest.mark.compiled
@pytest.mark.usefixtures("short_evaluation", "coarse_tables")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_code_blocks(p, "python")], ids=lambda p: p.stem
)
def test_manual_python_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(policies.TunedRule, "budget_seconds", 1)
    names = {"__name__": "manual"}
    for block in extract_code_blocks(page, "python"):
        if "SLURMCluster" not in block:
            exec(re.sub(r"learn\([\d_]+", "learn(1", block), names)
    assert "raenv" in names


@pytest.mark.slow
@pytest.mark.usefixtures("short_evaluation")
def test_readme_commands_run(cli, monkeypatch):
    monkeypatch.setattr(policies.TunedRule, "budget_seconds", 1)
    lines = [line for block in extract_code_blocks(PAGES[0], "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("raenv ")]
    size_arguments = {
        "train": ["--steps", 1],
        "reproduce": ["--only", "fig4"],
        "watch": ["--frames", 2],
    }
    assert len(commands) > 3
    for command in commands:
        assert cli(*command, *size_arguments.get(command[0], []))


@pytest.mark.slow
def test_settings_page_matches_generator_output(python):
    page = python(ROOT / "docs" / "settings_page.py", PYTHONIOENCODING="utf-8").stdout
    assert page == (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert all(f"## {env_id}" in page for env_id in raenv.TASKS)


def find_undocumented_parameters(function):
    """A parameter is documented by an entry under `Args:`, or by its whole name in backticks."""
    text = inspect.getdoc(function) or ""
    entries = re.findall(r"^    ([\w*][\w*, ]*):", text.partition("Args:")[2], re.MULTILINE)
    documented = re.findall(r"\w+", " ".join(entries + re.findall(r"`([^`]+)`", text)))
    names = inspect.signature(function, annotation_format=Format.STRING).parameters
    return [name for name in names if name not in documented]


def test_parameter_name_in_prose_is_not_documentation():
    def run_episode(env, seed, slots, warmup, agent):
        """Run the environment from a seed, with `agent` and `env_id`.

        Args:
            slots, warmup: slot counts.
        """

    assert find_undocumented_parameters(run_episode) == ["env", "seed"]


def test_public_functions_document_all_parameters():
    public = [
        getattr(module, name) for module in (raenv, raenv.protocol) for name in module.__all__
    ]
    functions = [*filter(inspect.isfunction, public), training.train, training.resume]
    undocumented = {
        function.__name__: find_undocumented_parameters(function) for function in functions
    }
    assert len(undocumented) > 25
    assert {name: names for name, names in undocumented.items() if names} == {}
