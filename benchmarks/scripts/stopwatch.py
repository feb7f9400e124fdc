"""Run a command, and then print its seconds and its peak memory in bytes.

A child's peak memory includes that of the process that started it, so this small one stands between
the benchmarks and each command.
"""

import resource
import subprocess
import sys
import threading
import time

start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:])
limit = threading.Timer(300, child.kill)  # A timeout on the wait would poll, and blur the time.
limit.daemon = True
limit.start()
status = child.wait()
seconds = time.perf_counter() - start
unit = 1 if sys.platform == "darwin" else 1024
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
sys.exit(status)
