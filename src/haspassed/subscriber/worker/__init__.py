"""The worker: it looks at the time line, chooses, claims, runs and finishes."""
