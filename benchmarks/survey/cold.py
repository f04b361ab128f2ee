"""Print the seconds of one cell's first call in this process, once its data are loaded."""

import sys

from .clock import once
from .interfaces import INTERFACES
from .jobs import JOBS

if __name__ == "__main__":
    name, interface, seed, dtype, count = sys.argv[1:]
    data = JOBS[name].data(int(seed), dtype).take(int(count))
    print(once(INTERFACES[interface](JOBS[name], data))[0])
