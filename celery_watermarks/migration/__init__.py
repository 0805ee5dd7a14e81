"""Moves messages between a stock Redis broker and a `watermarks://` one."""
