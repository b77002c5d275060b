"""The loop around a stage: its seat, its output ring, and what is carried from one to the other."""
