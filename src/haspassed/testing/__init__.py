"""For tests: a fake clock, and a throw-away RabbitMQ."""

from haspassed.stepping.faults import Faults
from haspassed.stepping.link import HandlerFailed
from haspassed.testing.broker import NoBroker, rabbitmq_broker
from haspassed.testing.fake_clock import FakeClock

__all__ = ["FakeClock", "Faults", "HandlerFailed", "NoBroker", "rabbitmq_broker"]
