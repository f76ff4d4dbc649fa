"""Measured routing: recording, the contest, the file and the command."""
