"""The staging clock: simulated time that is kept, paced, moved and reset. `control` is the way in."""
