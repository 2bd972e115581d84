"""Events between services: an outbox and an inbox, as more work for the one worker."""
