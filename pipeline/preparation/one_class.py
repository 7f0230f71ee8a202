"""Splits for a task that learns from good images alone. Defects are only scored, and are made up if there are none."""

from collections.abc import Callable

import numpy as np

from configs.errors import InputError
from configs.schema import Config
from pipeline.files import content_cache
from pipeline.preparation import leaks, splitting
from pipeline.preparation.loading import Loaded
from pipeline.preparation.splitting import Assignment, SiblingFinder
from pipeline.sources.items import FileExample
from pipeline.tasks.anomaly.names import SYNTHETIC
from pipeline.tasks.base import Annotations

LEAST_THINGS, MOST_SYNTHETIC = 3, 24


def assign(
    loaded: Loaded,
    annotations: Annotations,
    config: Config,
    finder: SiblingFinder | None,
    load: Callable[[list[FileExample]], Loaded],
) -> tuple[Loaded, Assignment]:
    """Synthetic defects join the examples and `annotations`, each in the group of the image that it is made of."""
    examples = [own._replace(label=label) for own, (label,) in zip(loaded.examples, annotations.strata, strict=True)]
    loaded = loaded._replace(examples=examples)
    splits, groups, found = assigned = _apart(
        loaded, lambda own: (annotations.classes[own.label or 0],), config, finder
    )
    if any(own.label for own in examples):
        return loaded, assigned
    scored = np.flatnonzero(splits == ("val" if "val" in splits else "train"))
    rows = scored[np.unique(loaded.table["digest"][scored], return_index=True)[1][:MOST_SYNTHETIC]].tolist()
    made = []
    for row, own in ((row, examples[row]) for row in rows):
        groups[row] = groups[row] or f"{own.split}/{own.id}"
        made.append(own._replace(id=f"{SYNTHETIC}/{own.id}", files=own.files[:1], label=1, is_synthetic=True))
    annotations.strata = [*annotations.strata, *[(1,)] * len(rows)]
    annotations.values = [*annotations.values, *[(1, True)] * len(rows)]
    loaded = loaded._replace(examples=examples + made, table=content_cache.join([loaded.table, load(made).table]))
    return loaded, Assignment(np.append(splits, ["val"] * len(rows)), groups + [groups[row] for row in rows], found)


def _apart(
    loaded: Loaded, spell: Callable[[FileExample], tuple[str, ...]], config: Config, finder: SiblingFinder | None
) -> Assignment:
    """Good and defective images are grouped apart, since a scratched part is no copy of a good one."""
    examples, digests = loaded.examples, loaded.table["digest"]
    is_good, given = np.array([not own.label for own in examples]), np.array([own.split for own in examples], "U5")
    if not (is_good & (given == "train")).any():
        raise InputError("No good image is in train. Put some there, or pass images with no split folders.")
    if finder and is_good.any() != is_good.all():
        finder.likeness(np.unique(digests, return_index=True)[1])  # So that the backbone starts once.

    def of(rows: np.ndarray, splits: np.ndarray, config: Config) -> Assignment:
        own = [examples[row]._replace(split=str(splits[row])) for row in rows]
        some = finder and finder._replace(likeness=lambda chosen: finder.likeness(rows[chosen]))
        return splitting.assign(own, content_cache.take(loaded.table, rows), [()] * len(rows), spell, config, some)

    good, bad = np.flatnonzero(is_good), np.flatnonzero(~is_good)
    if config.model.fold_count and (given[bad] == "test").all():  # Then val could measure nothing that folds don't.
        given[given == "val"] = "train"
    splits, groups = given.copy(), np.full(len(given), "", object)
    splits[good], groups[good], found = of(good, given, config)
    if (count := len(set(leaks.first_named(groups[is_good & (splits == "train")])))) < LEAST_THINGS:
        raise InputError(
            f"The good images in train show only {count} different thing{'s' * (count > 1)}, so no threshold can be "
            "checked. Add images of other parts. If they are no siblings, set data.siblings=none."
        )
    if len(bad):
        groups[bad] = of(bad, np.full(len(given), "train"), config.with_data(val_fraction=0)).groups
        splits[bad] = np.where((given[bad] == "test") & ("test" in splits[good]), "test", "val")
        splits[bad[np.isin(digests[bad], digests[good])]] = ""
        if (splits[bad] == "").all():
            raise InputError("Every defective image is also among the good ones. Remove it from one side.")
        if "val" not in splits[bad]:  # The real defects are all in test, so the gate judges that.
            splits[splits == "val"], found["cross_validated"] = "train", False
    ids, labels = [own.id for own in examples], [own.label for own in examples]
    found["conflicts"] = leaks.describe_conflicts(digests, given, ids, labels, lambda row: spell(examples[row])[0])
    return Assignment(splits, groups.tolist(), found)
