"""Keeping services in step: reporting this subscriber's progress, and waiting for that of others."""
