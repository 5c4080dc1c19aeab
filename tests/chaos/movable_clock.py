"""A prelude that sets a process's wall clock ahead by the seconds in the file that STORM_CLOCK names, live."""

import mmap
import os
import struct
from pathlib import Path

import time_machine

with Path(os.environ["STORM_CLOCK"]).open("rb") as file:
    ahead = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
traveller = time_machine.travel(0).start()
traveller.time_ns = lambda: time_machine.escape_hatch.time.time_ns() + struct.unpack("q", ahead)[0] * 10**9
