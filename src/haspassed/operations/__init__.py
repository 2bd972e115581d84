"""Inspecting and changing a subscriber as an operator. The commands, the admin and the dashboard use this."""

from haspassed.operations.operator import Operator
from haspassed.operations.rows import Row

__all__ = ["Operator", "Row"]
