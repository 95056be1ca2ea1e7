"""Passes that give a program's buffers their memory."""
