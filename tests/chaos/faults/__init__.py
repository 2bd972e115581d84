"""Every kind of fault. Each claims what it harms, harms it, and puts it right."""

from tests.chaos.faults import broker, database, deploys, hosts, outages, replicas
from tests.chaos.faults.aiming import KINDS

__all__ = ["KINDS", "broker", "database", "deploys", "hosts", "outages", "replicas"]
