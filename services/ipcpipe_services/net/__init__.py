"""Sockets and captures, and placing their packets in blocks."""
