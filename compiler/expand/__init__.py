"""Legalisation: passes that write large ops in terms of the simple ones that a back end has."""
