"""What takes events from an outbox to the subscribers that handle them."""

from collections.abc import Sequence
from typing import Protocol

from haspassed.events.encoding import Encoded


class Carrier(Protocol):
    @property
    def trouble(self) -> str | None:
        """Why it can take nothing now. The events then stay in line, for this replica or another."""

    async def send(self, messages: Sequence[Encoded]) -> list[str | None]:
        """In order. Gives for each why it was refused, or None. A ConnectionError says nothing of any."""
