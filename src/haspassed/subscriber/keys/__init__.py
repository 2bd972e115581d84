"""Countdowns and counters: starting, changing and listing their keys."""
