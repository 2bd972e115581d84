"""Events between services: the outbox, the inbox, and delivery through the broker."""
