"""The SDK: handlers, countdowns, and the dispatcher that runs them."""
