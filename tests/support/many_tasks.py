"""python -m tests.support.many_tasks JSON_LIST_OF_FLAG_LISTS"""

import functools
import json
import sys

from trainer import task
from trainer.kernels import runtime

if __name__ == "__main__":
    runtime.load_tensorflow()
    from trainer.engines import strategy

    strategy.create_strategy = functools.cache(strategy.create_strategy)  # A process joins a cluster only once.
    for flags in json.loads(sys.argv[1]):
        if code := task.main(flags):
            sys.exit(code)
