"""The worker, which finds due work, claims it, runs it and records the outcome."""
