"""Runs a backbone for pipeline.preparation.embedding, which has no TensorFlow.

python -m trainer.running.embed --job=FILE
"""

import math
import pickle
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags

from pipeline.artifacts import pretrained
from pipeline.console import command
from pipeline.formats import records
from pipeline.preparation import embedding
from trainer.kernels.runtime import load_tensorflow


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_string("job", None, "Required.", values, required=True)
    return command.run_command(_embed, values, arguments, usage=__doc__)


def _embed(values: flags.FlagValues, _: list[str]) -> None:
    config, images, cache, root = pickle.loads(Path(values.job).read_bytes())
    load_tensorflow()
    from trainer.running import extraction

    weights, user = pretrained.digest_for(config) or "", images.manifest["fingerprint"][:12]
    extractors = extraction.for_siblings(config, images.schema, weights, root, user)
    with extraction.announced(images, {split: extractors(split) for split in images.splits}, root) as chunks:
        for split in images.splits:
            for payloads, features in chunks(split):
                rows = np.frombuffer(b"".join(features), np.float32).reshape(len(features), -1)
                kept = rows[:, :: math.ceil(rows.shape[1] / embedding.WIDTH)].clip(-6e4, 6e4).astype(np.float16)
                keys = [records.decode_features(payload)["id"][0].decode() for payload in payloads]
                cache.put(keys, [row.tobytes() for row in kept])


if __name__ == "__main__":
    command.exit_at_once(main())
