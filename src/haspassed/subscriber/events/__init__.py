"""Events between services: the outbox, the inbox, and their way through the broker."""
