"""Tick handlers: which ticks each is owed, through deploys, operators' changes and a wrong host clock."""
