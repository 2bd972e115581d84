"""Countdowns and counters: what domain code starts, changes and lists."""
