"""The staging clock: simulated time that is stored, paced, moved and reset. Callers use `control`."""
