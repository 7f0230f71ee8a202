"""How often the gate passes a classifier that learned from shuffled labels. It is a rate, and no speed.

python -m benchmarks.shuffled FIRST_SEED COUNT [the trainer's flags, such as --config=photos]
"""

import contextlib
import gc
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from configs.sections.gate import Gate
from pipeline import prepare
from pipeline.artifacts import evaluations
from pipeline.release import gate
from trainer import task

INSPECTION = {"mismatches": [], "signatures": [], "ranking_metric": "accuracy", "higher_is_better": True}


def passes(seed: int, flags: list[str]) -> bool:
    """Of 30 to 200 images of noise, in two to four classes."""
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        for number in range(random.integers(30, 201)):
            path = Path(folder, "source", str(number % (2 + seed % 3)), f"{number}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).save(path)
        places = [*flags, f"--data_dir={folder}/data"]
        codes = [prepare.main([*places, f"--source={folder}/source"])]
        places += [f"--model_dir={folder}/run", "--engine=strategy"]
        codes += [task.main([*places, f"--mode={mode}"]) for mode in ("train", "eval")]
        evaluation = evaluations.read(f"{folder}/run")
    gc.freeze()  # The trainer collects garbage as it ends, and would walk every earlier run's graphs.
    assert evaluation and not any(codes)
    return all(check.passed for check in gate.judge(Gate(), evaluation, INSPECTION | {"lacks_val": False}))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    passed = [seed for seed in range(first, first + count) if passes(seed, sys.argv[3:])]
    print(f"{len(passed)} of {count} passed: {passed}")
