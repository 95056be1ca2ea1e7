"""Graph in, code out. Internal: nothing here is part of the public API.

`pipeline.py` lists the passes in order, and is the place to start reading.
"""
