"""For tests: a fake clock, rehearsals, and a throw-away RabbitMQ."""

from haspassed.stepping.faults import Faults
from haspassed.stepping.link import HandlerFailed
from haspassed.testing.broker import NoBroker, rabbitmq_broker
from haspassed.testing.fake_clock import FakeClock
from haspassed.testing.rehearsal.rehearse import OutcomeChanged, rehearse, rehearse_sync
from haspassed.testing.starts import awkward_starts

__all__ = [
    "FakeClock",
    "Faults",
    "HandlerFailed",
    "NoBroker",
    "OutcomeChanged",
    "awkward_starts",
    "rabbitmq_broker",
    "rehearse",
    "rehearse_sync",
]
