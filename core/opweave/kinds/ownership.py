"""Keeps one package from quietly changing what another has declared."""

from __future__ import annotations

from typing import Any

from opweave import registry
from opweave.errors import PluginError


def owner_of(function: Any) -> str | None:
    """The distribution that publishes the package in which a function was defined, if one does."""
    return registry.distribution_of(getattr(function, "__module__", None) or "")


def refuse_to_replace(earlier: Any, new: Any, what: str, hint: str = "") -> None:
    if getattr(earlier, "__module__", None) == new.__module__:
        return
    if (owner := owner_of(earlier)) is not None and owner != owner_of(new):
        raise PluginError(f"{new.__module__} cannot replace {what}, which belongs to {owner}{hint}")
