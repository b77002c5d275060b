"""The CUDA back end: the only part of the library that imports CuPy."""
