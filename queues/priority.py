"""Levels of priority, and how waiting raises them."""

from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum

from .durations import Duration, millis, seconds
from .errors import DefinitionError


class Priority(IntEnum):
    """The values are Celery's own on Redis."""

    CRITICAL = 0
    HIGH = 3
    NORMAL = 6
    LOW = 9

    @classmethod
    def _missing_(cls, value: object) -> "Priority":
        if isinstance(value, str) and value.strip().upper() in cls.__members__:
            return cls[value.strip().upper()]
        raise DefinitionError(f"the priority is {value!r}. Give CRITICAL, HIGH, NORMAL or LOW.")


@dataclass(frozen=True)
class AgingPolicy:
    """A waiting message rises one level each `interval`, as far as `ceiling`."""

    interval: timedelta | None = None
    ceiling: Priority = Priority.CRITICAL

    def __post_init__(self) -> None:
        object.__setattr__(self, "ceiling", Priority(self.ceiling))
        if self.interval is not None:
            seconds(self.interval, "the aging interval")

    @classmethod
    def every(cls, interval: Duration, ceiling: Priority = Priority.CRITICAL) -> "AgingPolicy":
        return cls(timedelta(seconds=seconds(interval, "the aging interval")), ceiling)

    @classmethod
    def none(cls) -> "AgingPolicy":
        return cls()


def queue_settings(aging: AgingPolicy | None, capacity: int | None) -> dict[str, object]:
    """Aging and capacity as the scripts read them. False stands for none."""
    settings: dict[str, object] = {}
    if aging is not None:
        if not isinstance(aging, AgingPolicy):
            raise DefinitionError(f"aging is {aging!r}. Give AgingPolicy.every(...) or AgingPolicy.none().")
        interval = aging.interval is not None and millis(seconds(aging.interval, "the aging interval"))
        settings.update(interval=interval, ceiling=int(aging.ceiling))
    if capacity is not None:
        if type(capacity) is not int or capacity < 1:
            raise DefinitionError(f"capacity is {capacity!r}. Give a whole number of at least 1.")
        settings["capacity"] = capacity
    return settings
