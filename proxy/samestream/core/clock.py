"""The clock for durations and deadlines."""

import functools
import time

# Not `time.monotonic`, which freezegun stops or moves in the process that runs the pytest plugin's proxy.
monotonic = functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC)
