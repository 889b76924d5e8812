"""Queries to an environment in a worker process of a `SubprocVecEnv`."""

from collections.abc import Callable

import cloudpickle

from raenv.core.system import System
from raenv.envs.view import View
from raenv.envs.wrapper_chain import AnyEnv, get_chain, get_library_bases
from raenv.parallel import pickling
from raenv.utils.errors import UsageError


def has_workers(env: AnyEnv) -> bool:
    """Return whether `env` is an open `SubprocVecEnv` of raenv's environments."""
    return (
        "SubprocVecEnv" in get_library_bases(env)
        and not env.closed
        and env.has_attr("run_wrapped_query")
    )


def query_worker[Result](vec_env: AnyEnv, query: Callable[[AnyEnv], Result]) -> Result:
    """Return `query(env)` for the first worker's environment, with all its wrappers."""
    (expected_str,) = vec_env.env_method("__str__", indices=0)
    (payload,) = vec_env.env_method(
        "run_wrapped_query", _WorkerQuery(query, expected_str), indices=0
    )
    result = cloudpickle.loads(payload)
    if isinstance(result, Exception):
        raise UsageError(
            f"The environment in the worker process cannot be read: {result}. Pass the model, "
            "loaded with the same wrappers under DummyVecEnv: Algorithm.load(path, env=env)."
        )
    return result


class _WorkerQuery:
    """A query that returns bytes, since plain pickle of an error or hook would kill the worker."""

    def __init__(self, query: Callable[[AnyEnv], object], expected_str: str) -> None:
        self._query, self._expected_str = query, expected_str

    def __call__(self, env: AnyEnv) -> bytes:
        try:
            if str(env) != self._expected_str:
                raise UsageError(f"a wrapper of {self._expected_str} hides those inside it")
            return pickling.dumps(self._query(env))
        except Exception as error:
            return cloudpickle.dumps(RuntimeError(str(error)))


def get_task(env: AnyEnv) -> System | None:
    """Return the task of `env`, through any wrappers and worker processes."""
    base_env = get_chain(env)[0]
    if has_workers(base_env):
        return cloudpickle.loads(base_env.env_method("serialize_task", indices=0)[0])
    return base_env.task if isinstance(base_env, View) else None
