"""For tests: a fake clock, and a throw-away RabbitMQ."""

from haspassed.testing.broker import NoBroker, rabbitmq_broker
from haspassed.testing.fake_clock import FakeClock
from haspassed.testing.faults import Faults
from haspassed.testing.link import HandlerFailed

__all__ = ["FakeClock", "Faults", "HandlerFailed", "NoBroker", "rabbitmq_broker"]
