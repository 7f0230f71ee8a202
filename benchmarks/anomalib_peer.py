"""anomalib's PatchCore at its defaults, on the splits of an index.csv. It runs in an environment of its own.

python benchmarks/anomalib_peer.py INDEX RESULT_FILE
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import torch
from anomalib.models import Patchcore
from PIL import Image
from sklearn.metrics import roc_auc_score

BATCH_SIZE = 8


def main(index: str, result_file: str) -> None:
    rows = list(csv.DictReader(Path(index).read_text().splitlines()))
    module = Patchcore()

    def pixels(some: list[dict[str, str]]) -> torch.Tensor:
        read = (torch.from_numpy(np.array(Image.open(row["file"]).convert("RGB"))).permute(2, 0, 1) for row in some)
        return torch.stack([module.pre_processor.transform(image / 255) for image in read])

    train, test = ([row for row in rows if row["split"] == split] for split in ("train", "test"))
    with torch.no_grad():
        for first in range(0, len(train), BATCH_SIZE):
            module.model.train()(pixels(train[first : first + BATCH_SIZE]))
        module.fit()
        found = [module.model.eval()(pixels([row])) for row in test]
    is_bad = [row["label"] != "good" for row in test]
    scores = {"% AUROC": roc_auc_score(is_bad, [own.pred_score.item() for own in found])}
    maps = np.stack([own.anomaly_map[0, 0].numpy() for own in found])
    if all(row["mask"] for row in test if row["label"] != "good"):
        files = (Image.open(row["mask"]) if row["mask"] else Image.new("L", (1, 1)) for row in test)
        masks = np.stack([own.convert("L").resize(maps.shape[:0:-1], Image.Resampling.NEAREST) for own in files]) > 127
        scores["% pixel AUROC"] = roc_auc_score(masks.ravel(), maps.ravel())
    Path(result_file).write_text(json.dumps({name: 100 * float(value) for name, value in scores.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
