"""For the interpreters that tests start. Collecting garbage at the usual pace is a third of a server's start."""

import gc

gc.set_threshold(50_000)
