"""Sends from asyncio. The usual send path runs on a few threads, and the loop only awaits it."""
