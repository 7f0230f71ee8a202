"""The script that a user would write in place of `photos`. It exports nothing and checks nothing.

python -m benchmarks.torch_photos SOURCE RESULT_FILE
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from torch.nn import functional

BATCH_SIZE, SIDE = 16, 224
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@torch.no_grad()
def features_and_labels(backbone: Any, folder: Path, classes: list[str]) -> tuple[Any, Any]:
    files, found = sorted(folder.glob("*/*.jpg")), []
    for first in range(0, len(files), BATCH_SIZE):
        batch = [ImageOps.fit(Image.open(file).convert("RGB"), (SIDE, SIDE)) for file in files[first:][:BATCH_SIZE]]
        pixels = (torch.from_numpy(np.stack(batch)) / 255 - MEAN) / DEVIATION
        tokens = backbone(pixels.permute(0, 3, 1, 2).to(backbone.device)).last_hidden_state.cpu()
        found.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    return torch.cat(found), torch.tensor([classes.index(file.parent.name) for file in files])


def main(source: str, result_file: str) -> None:
    backbone = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    backbone.to("cuda" if torch.cuda.is_available() else "cpu")
    classes = sorted(folder.name for folder in Path(source, "train").iterdir())
    train, labels = features_and_labels(backbone, Path(source, "train"), classes)
    head = torch.nn.Linear(train.shape[1], len(classes))
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Any:
        optimizer.zero_grad()
        value = functional.cross_entropy(head(train), labels) + head.weight.square().sum() / (2 * len(train))
        value.backward()
        return value

    optimizer.step(loss)
    test, truth = features_and_labels(backbone, Path(source, "test"), classes)
    Path(result_file).write_text(str((head(test).argmax(1) == truth).float().mean().item()))


if __name__ == "__main__":
    main(*sys.argv[1:])
