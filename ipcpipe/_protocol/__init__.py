"""The whole handshake, on integers and ranges of blocks. It never waits, and knows no CUDA.

No other folder indexes a shared word or calls a fence. Blocks are numbered from 0, and a range is
`first` up to but not including `stop`. Both halves of an ordering pair carry the same label, such
as JOIN, and tests/model/ has a rule of that name.
"""
