"""The passage of time as events."""
