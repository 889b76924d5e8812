"""Identifying the user's modules, and importing that of a `module:id` without changing `sys.path`.

A directory on `sys.path` can satisfy any import, such as a library's probe for an optional package.
A run directory from an untrusted source could then execute code.
"""

import ast
import functools
import re
import sys
import types
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

# As in a registry's entry or an entry point.
_REFERENCE = re.compile(r"[\w.]+:[\w.-]+")
# These are never the user's, even where they are installed from a checkout.
_LIBRARY_PACKAGES = {
    *("raenv", "raenv_agents", "raenv_baselines", "gymnasium", "pettingzoo"),
    *("stable_baselines3", "sb3_contrib", "numpy", "numba", "scipy", "torch", "pandas"),
}


def is_user_module(module: str | None) -> bool:
    """Return whether `module` is `__main__`, or was imported from a file that is not installed."""
    if module == "__main__":
        return True
    if not isinstance(module, str) or module.partition(".")[0] in _LIBRARY_PACKAGES:
        return False
    loaded = sys.modules.get(module)
    # A lazy module would import something to answer `getattr`.
    file = vars(loaded).get("__file__") if isinstance(loaded, types.ModuleType) else None
    return isinstance(file, str) and _is_user_file(file)


@functools.cache
def _is_user_file(file: str) -> bool:
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    is_standard = path.is_relative_to(Path(ast.__file__).parent)
    return path.suffix == ".py" and not is_installed and not is_standard


def list_user_modules() -> list[types.ModuleType]:
    """Return the user's modules that are in `sys.modules`."""
    modules = [
        (name, module) for name, module in sys.modules.copy().items() if is_user_module(name)
    ]
    return [module for name, module in modules if module.__name__ == name]


class LocalModules(NamedTuple):
    """An entry of `sys.meta_path` that finds only these `names` in `directory`."""

    directory: str
    names: frozenset[str]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.directory]) if name in self.names else None


def allow_import(env_id: str | None, directory: Path) -> None:
    """If `env_id` names a module, make it and its imports importable from `directory`."""
    if env_id is None or ":" not in env_id:
        return
    names, pending = set(), [env_id]
    while pending:
        name = re.split(r"[.:]", pending.pop())[0]
        if name not in names and name.isidentifier() and name not in sys.stdlib_module_names:
            names.add(name)
            for file in (*directory.glob(f"{name}.py"), *(directory / name).rglob("*.py")):
                pending += _iter_imports(file)
    install_finders([LocalModules(str(directory), frozenset(names))])


def _iter_imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # the import reports the error
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=str(module), level=0):
                yield module
            case ast.Constant(value=str(text)) if _REFERENCE.fullmatch(text):
                yield text
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module)), *_],
            ):
                yield module


def list_finders() -> list[LocalModules]:
    """Return this process's `LocalModules` finders, for its workers."""
    return [finder for finder in sys.meta_path if isinstance(finder, LocalModules)]


def install_finders(finders: Sequence[LocalModules]) -> None:
    """Append `finders` to `sys.meta_path`, so that installed packages take precedence."""
    sys.meta_path += [finder for finder in finders if finder not in sys.meta_path]
