"""Parsing of absolute times."""

from datetime import UTC, date, datetime

import numpy as np

from raenv.utils.errors import UsageError

DAY_S = 86_400.0


def parse_time(value: object, name: str = "start_time") -> datetime:
    """Convert the parameter `name`, ISO 8601 text or a datetime, to UTC. No zone means UTC."""
    try:
        if not isinstance(value, str | date | np.datetime64):
            raise ValueError
        time = datetime.fromisoformat(str(value).strip())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise UsageError(
            f"{name}={value!r} must be a datetime or ISO 8601 text, such as '2026-01-28T00:00:00Z'."
        ) from None
