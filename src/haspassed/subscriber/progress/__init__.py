"""Catching up in step: what a subscriber reports of its progress, and what it waits for."""
