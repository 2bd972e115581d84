"""The SDK: handlers, countdowns, and the worker that runs them."""
