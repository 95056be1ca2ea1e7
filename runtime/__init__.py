"""Runs programs: buffers, threads, the launcher and the caches. Internal: nothing here is part of the public API."""
