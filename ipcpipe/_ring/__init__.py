"""What users hold: writers, readers and blocks. All waiting happens here.

Each public class is a thin face with the documentation, over a core that has the state.
"""
