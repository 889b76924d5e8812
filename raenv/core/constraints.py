"""The setting `constraints`: limits on metrics, such as "failure_rate<=0.01"."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from raenv.core.devices import DEVICE_METRICS
from raenv.core.metrics import Metric
from raenv.utils.errors import UsageError, make_lookup_error

_PATTERN = re.compile(
    r"\s*(?P<metric>[^\W\d][\w.]*)\s*(?P<direction><=|>=)\s*"
    r"(?P<limit>[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*"
)


class Constraint(NamedTuple):
    """A limit on a metric. `str` returns it in the syntax of the setting.

    Attributes:
        metric: the name of a column of `compare`.
        direction: "<=" for an upper limit, or ">=" for a lower one.
        limit: in the metric's unit.
    """

    metric: str
    direction: Literal["<=", ">="]
    limit: float

    def __str__(self) -> str:
        return f"{self.metric}{self.direction}{repr(float(self.limit)).removesuffix('.0')}"

    @property
    def sign(self) -> int:
        """1 for an upper limit, and -1 for a lower one."""
        return 1 if self.direction == "<=" else -1

    def compute_violation(self, value: Any) -> Any:
        """Return the distance of `value` beyond the limit, which is negative within the limit."""
        return self.sign * (value - self.limit)

    def compute_cost(self, numerator: Any, denominator: Any) -> Any:
        """Return the violation times `denominator`. Unlike the violation, it is additive."""
        return self.sign * (numerator - self.limit * denominator)

    def is_satisfied(self, value: float, half_width: float = 0) -> bool:
        """Return whether `value` is defined, and violates the limit by at most `half_width`."""
        return bool(self.compute_violation(value) <= (half_width if half_width > 0 else 0))


def parse_constraint(text: object) -> Constraint:
    """Parse `text`, such as "failure_rate<=0.01". The metric's name is not validated."""
    match: Any = _PATTERN.fullmatch(text) if isinstance(text, str) else None
    if match is None or not math.isfinite(limit := float(match["limit"])):
        raise UsageError(
            f"The constraint {text!r} is malformed; expected METRIC<=NUMBER or METRIC>=NUMBER, "
            "as in 'failure_rate<=0.01'. In a shell, put it in quotes."
        )
    return Constraint(match["metric"], match["direction"], limit)


def parse_constraints(texts: Iterable[object]) -> tuple[Constraint, ...]:
    """Parse `texts`, and raise if two limits on one metric are redundant or contradictory."""
    constraints = tuple(map(parse_constraint, texts))
    for first, second in itertools.combinations(constraints, 2):
        if first.metric != second.metric:
            continue
        if first.direction == second.direction:
            raise UsageError(
                f"The constraints {first} and {second} have the same metric and direction; "
                "expected at most one lower and one upper limit for each metric."
            )
        if not first.is_satisfied(second.limit):
            raise UsageError(f"The constraints {first} and {second} contradict each other.")
    return constraints


def is_ratio_of_sums(metric: Metric) -> bool:
    """Return whether the numerator and the denominator of `metric` are additive over slots."""
    return not metric.percentile and metric.sums != DEVICE_METRICS["fairness"].sums


def validate_metric(
    constraint: Constraint, metrics: Mapping[str, Metric], declared_names: Collection[str]
) -> None:
    """Raise unless the metric of `constraint` is a ratio of sums among a task's `metrics`.

    `declared_names` are the metrics of the task's system under any settings.
    """
    name = constraint.metric
    valid_names = [key for key, metric in metrics.items() if is_ratio_of_sums(metric)]
    if name in valid_names:
        return
    if name in metrics or re.match(r"delay_p[\d.]+_ms", name):
        reason = f"{name} is not a ratio of sums; expected one of {', '.join(valid_names)}."
    elif name in declared_names:
        reason = f"These settings do not measure {name}; expected one of {', '.join(valid_names)}."
    else:
        reason = str(make_lookup_error("metric", name, valid_names))
    raise UsageError(f"In constraints, {str(constraint)!r} is not valid. {reason}")
