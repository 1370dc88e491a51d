"""The registry of classes that a saved fit may name, and the data-dependent choices it stores."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

# Prefix of the serialized name of a class that is defined outside the package.
USER_CLASS_PREFIX = "user."


class Recorded:
    """A dataclass that can be rebuilt from a fit. A file can name only these classes."""

    classes: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        Recorded.classes[get_serialized_name(cls)] = cls

    def declared_tables(self) -> dict[str, Any]:
        """Return the table arguments, reduced to the columns in use."""
        return {}

    def _set_fields(self, **values: Any) -> None:
        """Set fields to their normalized `values` during a frozen dataclass's initialization."""
        self.__dict__.update(values)


def is_user_class(cls: type) -> bool:
    return not cls.__module__.startswith("zoo.")


def is_user_argument(cls: type, name: str) -> bool:
    """Return whether a user's class annotates `name`, which then has that class's own meaning."""
    return any(is_user_class(x) and name in inspect.get_annotations(x) for x in cls.__mro__)


def get_serialized_name(cls: type) -> str:
    return USER_CLASS_PREFIX + cls.__name__ if is_user_class(cls) else cls.__name__


def get_recorded_class(name: str) -> type:
    """Return the class whose serialized name is `name`."""
    if name in Recorded.classes:
        return Recorded.classes[name]
    if name.startswith(USER_CLASS_PREFIX):
        raise ValueError(
            f"This fit is of your own class {name.removeprefix(USER_CLASS_PREFIX)}. "
            "Define or import that class first."
        )
    raise ValueError(f"This fit is of a {name!r}, which this release does not have.")


class Choices:
    """JSON values that were computed from the data when a model was declared.

    A fit stores them, and a model that is rebuilt from the fit reuses them. A later change to knot
    placement or to a default prior therefore cannot alter a saved fit.
    """

    CATEGORIES: ClassVar[tuple[str, ...]] = ("knots", "column_types", "estimates", "priors")

    def __init__(self, saved: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self.made = {
            category: dict((saved or {}).get(category, {})) for category in self.CATEGORIES
        }

    def get_or_compute(self, category: str, name: str, compute: Callable[[], Any]) -> Any:
        """Return the recorded value of `name`. If there is none, compute and record it first."""
        if name not in self.made[category]:
            self.made[category][name] = compute()
        return self.made[category][name]
