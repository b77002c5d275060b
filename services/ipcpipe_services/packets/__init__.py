"""Packets: their framings, receiving them in batches, and placing them in blocks."""
