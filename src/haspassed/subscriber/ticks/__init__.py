"""Tick handlers: which tick each runs next, through deploys, reruns and a wrong host clock."""
