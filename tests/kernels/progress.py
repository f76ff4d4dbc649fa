"""Remembers which plan is running, so that a hang or a device fault can be laid at its door."""

import time

step = "nothing"
since = time.monotonic()


def announce(description):
    global step, since
    step, since = description, time.monotonic()
