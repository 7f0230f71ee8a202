"""What scoring a split leaves in a model_dir: evaluations/<split>/, its copy at the top, and the suspects."""

import base64
import contextlib
import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from configs.errors import InputError
from pipeline.artifacts import metric_text
from pipeline.files import storage
from pipeline.files.documents import Document
from pipeline.formats import cells

FOLDER, EXAMPLES, MISTAKES = "evaluations", "examples.csv", "mistakes.json"
OUT_OF_FOLD = "out_of_fold.npz"
SUSPECTS, SUSPECTS_GALLERY = "suspects.csv", "suspects.json"
BY_CLASS, BY_SIZE = "class", "size"
LEAST_FOR_ADVICE = 10
HINT = "Delete it, and evaluate the run again."

Interval = tuple[float, float]  # 95%
Metrics = dict[str, float | None]  # None where a metric is not a finite number.
Row = Mapping[str, str | float]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class Scored(_Stored):
    examples: int
    metrics: Metrics
    intervals: dict[str, Interval] = {}  # A metric may have none, as with a single example.

    def show(self, name: str) -> str:
        """Such as `0.96 (0.80 to 0.99)`."""
        return metric_text.show_with_interval(self.metrics[name], self.intervals.get(name), self.examples)


class Slice(Scored):
    by: str  # BY_CLASS, BY_SIZE, or a column of the label table.
    value: str

    @property
    def name(self) -> str:
        return f"{self.by}={self.value}"


class ClassScore(Scored):
    """Its metrics are `precision` and `recall`. `examples` truly have the class, and `predicted` were given it."""

    name: str
    predicted: int


class ConfusedPair(_Stored):
    truth: str
    prediction: str
    examples: int


class ConfidenceBin(_Stored):
    examples: int
    confidence: float  # The mean probability that was claimed,
    accuracy: float  # and how often it came true.


class Calibration(_Stored):
    error: float  # The mean gap between confidence and accuracy.
    bins: list[ConfidenceBin]  # Those that are not empty, the least confident first.


class Target(Scored):
    """One demand of an operating point, with the rate that was reached under its `name`."""

    name: str
    wanted: float
    groups: int  # Among the examples that the rate is of.
    needed: int  # With fewer, not even a perfect result would show the wanted rate at 95%.
    cost: str
    cost_share: float

    def describe(self) -> str:
        text = f"The {self.name} is {self.show(self.name)}, where {self.wanted:g} is asked for"
        few = f". {self.groups:,} independent examples are too few to show that rate: it takes {self.needed:,}"
        return f"{text}. The cost: {self.cost_share:.1%} {self.cost}{few * (self.groups < self.needed)}"


class Doubt(_Stored):
    """What must be said beside the score."""

    text: str  # With no full stop at its end.
    refuses: bool = False


class Curve(_Stored):
    title: str
    across: str
    points: list[tuple[float, float]]
    marked: tuple[float, float] | None  # Where the model operates.


class Evaluation(Scored, Document):
    """A metrics.json. One from during training, or from the first release, has nothing past `data_digest`."""

    FILE, HINT = "metrics.json", HINT

    step: int
    split: str
    data_digest: str = ""
    weights_digest: str = ""
    ranking_metric: str | None = None
    deciding_metric: str | None = None  # On which it must beat its baseline, if not the ranking metric.
    higher_is_better: dict[str, bool] = {}  # Of the metrics whose direction is known, without their families.
    baseline: Metrics = {}  # For each metric, the best of `baselines`,
    baseline_names: dict[str, str] = {}  # and which that is, such as "the commonest class".
    baselines: dict[str, Metrics] = {}
    p_value: float | None = None  # Of doing as well by chance, corrected for what this split chose.
    missed_classes: dict[str, int] = {}  # Those that the model never finds, with how many examples hold each.
    missed_groups: dict[str, int] = {}  # Under cross-validation, how many groups hold each of those.
    groups: int | None = None  # How many the examples fall into, if some belong together.
    folds: int | None = None  # If val is every training example, each predicted by a model that did not see its fold.
    ungrouped: Scored | None = None  # With siblings in training, where that scores clearly better.
    corrected: str = ""  # What the user's corrections did to these examples.
    slice_metric: str | None = None  # What slices are ranked by: the ranking metric, if a few examples can have it.
    slices: list[Slice] = []
    worst_slice: str | None = None  # A slice's name. None if none stands out.
    classes: list[ClassScore] = []
    confused: list[ConfusedPair] = []  # The commonest first.
    objects: dict[str, dict[str, int]] = {}  # By what became of them, such as `missed`, and then by class.
    calibration: Calibration | None = None
    targets: list[Target] = []
    curves: list[Curve] = []
    doubts: list[Doubt] = []

    @property
    def is_complete(self) -> bool:
        return self.ranking_metric is not None

    @property
    def headline(self) -> list[str]:
        """The metrics' names, the ranking one first, without families such as accuracy/<class>."""
        return sorted((name for name in self.metrics if "/" not in name), key=lambda name: name != self.ranking_metric)

    @property
    def method(self) -> str:
        """Such as `on val`."""
        return f"by {self.folds}-fold cross-validation" if self.folds else f"on {self.split}"

    @property
    def flattery(self) -> str:
        """What ignoring the groups would claim, if that differs."""
        if not self.ungrouped:
            return ""
        shown = ", ".join(f"{name} would read {self.ungrouped.show(name)}" for name in self.ungrouped.metrics)
        return f"With siblings on both sides of a split, {shown}. New images will not score that."

    @property
    def caveat(self) -> str:
        """Goes beside the score."""
        text = f"Corrections among these: {self.corrected}. Fixing only the labels that a model disputes flatters it."
        return text * bool(self.corrected)

    def find_slice(self, name: str | None) -> Slice | None:
        return next((part for part in self.slices if part.name == name), None)

    def may_be_chance(self, part: Slice, metric: str) -> bool:
        """Whether a slice is tiny, or its interval holds the whole split's score."""
        interval = part.intervals.get(metric)
        return (
            part.examples < LEAST_FOR_ADVICE
            or interval is None
            or interval[0] <= (self.metrics[metric] or 0) <= interval[1]
        )

    def show_baseline(self, name: str) -> str:
        """To the digit that the model's own score is shown to, unless that would hide it."""
        value, interval = self.baseline.get(name), self.intervals.get(name)
        is_alike = value is not None and interval and abs(value) <= 3 * max(map(abs, interval))
        return metric_text.show(value, interval if is_alike else None, self.examples)


class Picture(_Stored):
    role: Literal["input", "prediction", "truth"]
    kind: str  # A mask is a grey PNG of class numbers at the input's size; 255 is ignored.
    media_type: str
    encoded: str  # The file in base64, as a data: address takes it.

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.encoded)


class Exhibit(_Stored):
    """An example in a gallery. Truth and prediction are among its images where they are not text."""

    id: str
    split: str
    file: str = ""
    truth: str | None = None
    prediction: str | None = None
    measure: str  # What `value` is: "confidence", "score" or a metric's name.
    value: float | None
    pictures: list[Picture] = []


class Gallery(Document):
    HINT = HINT

    total: int  # How many mistakes or suspects there are. Where nothing is simply wrong, how many examples.
    exhibits: list[Exhibit]  # The worst first.


def folder(model_dir: str, split: str) -> str:
    return storage.join(model_dir, FOLDER, split)


def read(model_dir: str, split: str | None = None) -> Evaluation | None:
    """A split's latest evaluation. Without a split, the one that the gate judges."""
    return Evaluation.load(folder(model_dir, split) if split else model_dir)


def read_final_test(model_dir: str, judged: Evaluation) -> Evaluation | None:
    """The score on test of the very weights that `judged` describes, if that is of another split."""
    test = read(model_dir, "test") if judged.is_complete and judged.split != "test" else None
    return test if test and test.weights_digest == judged.weights_digest else None


def read_mistakes(model_dir: str, split: str) -> Gallery | None:
    return Gallery.load(folder(model_dir, split), MISTAKES)


def read_suspects(model_dir: str) -> Gallery | None:
    """The first rows of suspects.csv: `truth` is the label, and `prediction` the suggestion."""
    return Gallery.load(model_dir, SUSPECTS_GALLERY)


def read_table(path: str) -> Iterator[dict[str, str]]:
    """The rows of examples.csv or suspects.csv. There are none if it is absent."""
    return csv.DictReader(io.StringIO(storage.read_bytes(path).decode() if storage.is_file(path) else "", newline=""))


def write_brief(model_dir: str, evaluation: Evaluation) -> None:
    """During training. The details of an earlier step go, so that none is taken for this one's."""
    own = folder(model_dir, evaluation.split)
    for place, name in ((own, EXAMPLES), (own, MISTAKES), (model_dir, EXAMPLES)):
        storage.remove(storage.join(place, name))
    for place in (own, model_dir):
        evaluation.save(place, exclude_unset=True)


def write(
    model_dir: str, evaluation: Evaluation, examples: Iterable[Row], mistakes: Gallery, *, is_judged: bool
) -> None:
    """`is_judged` copies it to the top of the model_dir. Each metrics.json comes after what it describes."""
    places = [folder(model_dir, evaluation.split), *([model_dir] if is_judged else [])]
    with _staged_table(model_dir, examples) as table:
        for place in places:
            storage.remove(storage.join(place, Evaluation.FILE))
            storage.copy_in(table, storage.join(place, EXAMPLES))
    mistakes.save(places[0], MISTAKES)
    for place in places:
        evaluation.save(place)


def write_suspects(model_dir: str, rows: Iterable[Row], gallery: Gallery) -> None:
    with _staged_table(model_dir, rows, ("id", "label", "suggested", "score", "split", "file")) as table:
        storage.move_in(table, storage.join(model_dir, SUSPECTS))
    gallery.save(model_dir, SUSPECTS_GALLERY)


@contextlib.contextmanager
def _staged_table(model_dir: str, rows: Iterable[Row], columns: Sequence[str] = ()) -> Iterator[str]:
    """A local file, written a row at a time. Without `columns`, the first row names them."""
    with storage.staging_folder(model_dir) as scratch:
        path = os.path.join(scratch, "table.csv")
        try:
            with open(path, "w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerows([columns] if columns else [])
                for row in rows:
                    if not columns:
                        columns = list(row)
                        writer.writerow(map(cells.as_text, columns))
                    writer.writerow(_cell(row[name]) for name in columns)
        except OSError as error:
            raise InputError(f"Cannot write in {model_dir}: {error.strerror}. Free some disk space.") from None
        yield path


def _cell(value: str | float) -> str:
    return cells.as_text(value) if isinstance(value, str) else f"{value:.7g}"
