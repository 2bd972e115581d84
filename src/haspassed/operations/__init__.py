"""What an operator sees of a subscriber, and does to it. The commands, the admin and the dashboard use it."""

from haspassed.operations.operator import Operator
from haspassed.operations.rows import Row

__all__ = ["Operator", "Row"]
