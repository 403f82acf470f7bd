"""Gradient projection for any `nn.Module`, inside the user's own training loop (docs/protect.md)."""

from cltoolkit.guard.guard import Guard, protect
from cltoolkit.guard.report import Report, Row

__all__ = ["Guard", "Report", "Row", "protect"]
