"""Watching, checking and measuring a host and its rings."""
