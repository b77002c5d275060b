"""Several inputs, from several sockets, aligned by time in one ring.

A *step* is one packet time. A *cell* is what one input sends for one step, such as a SPEAD heap or
a VDIF frame, and a *piece* is what one packet carries of a cell. Every piece of the stream has a
*key*: its number if they are counted by step, then by input, then by their place in the cell.

Each socket's thread runs an `Intake`, which puts pieces in the `Window` of open blocks. The
source's own thread runs the `Publisher`, which sends the oldest block when it is due. They share
an `Assembly` and its one lock, and let go of that for system calls and copies.
"""
