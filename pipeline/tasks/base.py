"""What a task declares. The defaults serve a user's model whose outputs fit no task."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from configs.errors import InputError
from configs.schema import Config, Data
from configs.sections.base import ModelSettings
from pipeline.artifacts.evaluations import Doubt, Evaluation, Metrics
from pipeline.artifacts.metric_text import Meaning
from pipeline.fields import Field, Flag, Image
from pipeline.formats.cells import as_text
from pipeline.formats.images import Picture
from pipeline.formats.masks import Legend
from pipeline.schema import Schema
from pipeline.statistics.differences import Series

Arrays = dict[str, np.ndarray]
Batches = Callable[[], Iterable[Arrays]]
Baseline = dict[str, np.ndarray | None]  # By output: one prediction for all examples, or None for each one's input.
IDENTITY = "the identity"
PREDICTED = "predicted/"  # In a batch, before the name of an output that a field has too.


class Measure(abc.ABC):
    """Metrics of a whole split that are no mean over its examples, such as mean IoU.

    They follow from a few numbers kept for each example. So evaluation can work them out for any choice of examples,
    which gives them intervals, slices and a baseline.
    """

    class_families: ClassVar[Mapping[str, str]] = {}  # {"miou": "iou"}: a class's slice shows iou/<class> as its miou.

    @abc.abstractmethod
    def keep(self, batch: Arrays) -> Arrays:
        """From a batch with its predictions, small arrays with a row per example."""

    @abc.abstractmethod
    def values(self, kept: Arrays) -> dict[str, float]:
        """Of some rows of what was kept, in which an example may come twice. NaN where a metric is undefined."""

    def least_intervals(self, kept: Arrays) -> dict[str, tuple[float, float]]:
        """What the intervals must cover. They come from resampling, which sees no doubt where nothing went wrong."""
        return {}

    def example_values(self, kept: Arrays) -> Arrays:
        """Columns for examples.csv. One named as the ranking metric picks the worst examples."""
        return {}

    def slices(self, kept: Arrays) -> Iterator[tuple[str, str, int, "Measure"]]:
        """Slices within examples: by what, which value, how many examples hold it, and what scores it from `kept`."""
        return iter(())


@dataclasses.dataclass
class Annotations:
    """A source's ground truth, once every file has been read. Each list has an entry an example."""

    classes: tuple[str, ...]
    strata: Sequence[tuple[int, ...]]  # The classes that an example holds, for splits and counts.
    values: Sequence[Any]  # For `Task.to_columns`.
    colours: tuple[tuple[int, ...], ...] = ()
    reading: str = ""
    notes: Sequence[str] = ()
    statistics: Callable[[np.ndarray], dict[str, Any]] = lambda splits: {}  # For the manifest.
    units: tuple[float, ...] = ()
    fields: Mapping[str, Field] = dataclasses.field(default_factory=dict)  # Those whose shapes the examples decide.
    object_side: float = math.inf  # Of the smaller objects, in the model's pixels. See `Task.object_sides`.


class Suspect(NamedTuple):
    score: float  # The probability that the label is wrong.
    row: int
    label: str
    suggested: str


class Bar(NamedTuple):
    cells: list[str]
    share: float
    colour: str | None = None


class Presentation(NamedTuple):
    """What to say of one input's predictions. Spatial outputs are drawn by their fields."""

    headline: str
    bars: list[Bar]
    rows: list[list[tuple[str, str]]]  # Of predictions.csv, each as its columns and cells.
    explained: frozenset[str] = frozenset()  # The outputs that the above make redundant.
    warning: str = ""  # A phrase that can be counted over many inputs.


class Task:
    """The class prepares data. An instance scores and presents the `outputs` of one model."""

    kind: ClassVar[str] = ""  # data.kind
    job: ClassVar[str] = "Measures an image"
    models: ClassVar[Mapping[str, type[ModelSettings]]] = {}
    metrics: ClassVar[Mapping[str, Meaning]] = {}

    truth: ClassVar[str] = ""  # The ground truth's field,
    truth_type: ClassVar[type[Field]] = Field  # and its class.
    layouts: ClassVar[tuple[str, ...]] = ()  # Those of pipeline/sources that can hold it.
    preset: ClassVar[str] = ""  # What a source of its kind gets when no config is given.
    record_key: ClassVar[str] = ""  # Its usual feature in other programs' TFRecords.
    converts_profiles: ClassVar[bool] = False  # The default of data.apply_color_profile.
    predicts_classes: ClassVar[bool] = False
    finds_suspects: ClassVar[bool] = False
    doubts_train: ClassVar[bool] = False  # Its models fit train loosely enough to find wrong labels there too.
    has_one_class: ClassVar[bool] = False  # Whether an example belongs to exactly one.
    is_exhaustive: ClassVar[bool] = False  # The data holds every possible input, so none need be held out.
    learns_first_class: ClassVar[bool] = False  # The other classes are only scored.
    keeps_shape: ClassVar[bool] = False  # Under data.keep_aspect, not even 4:3 is stretched.
    fits: ClassVar[tuple[str, ...]] = ("stretch", "crop")  # The values of data.fit that its outputs can follow.
    # In the model's pixels, what data.keep_aspect enlarges small objects to, and below what it resorts to tiles.
    object_sides: ClassVar[tuple[float, float]] = (0, 0)
    preview_side: ClassVar[int] = 128  # At full size, the sheet would be a tenth of a small dataset of JPEGs.
    operating_advice: ClassVar[str] = ""
    listed: ClassVar[tuple[str, ...]] = ()  # The outputs whose length `select` makes each input's own.
    columns: ClassVar[tuple[str, ...]] = ()  # Of predictions.csv, if an input may have no row.

    def __init__(self, schema: Schema, outputs: Mapping[str, Field]) -> None:
        self.schema, self.outputs = schema, outputs

    # Data.

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        raise NotImplementedError

    @classmethod
    def has_masks(cls) -> bool:
        return cls.truth_type.is_spatial and cls.truth_type.is_categorical

    @classmethod
    def schema_for(cls, data: Data, classes: Iterable[str] = (), colours: tuple[tuple[int, ...], ...] = ()) -> Schema:
        names = tuple(classes)
        if data.fit not in cls.fits:
            raise InputError(f"data.fit={data.fit} does not suit {cls.kind}. Set it to {' or '.join(cls.fits)}.")
        fields = cls.fields(data, len(names))
        storage = data.storage if next(iter(fields.values())).is_spatial else "raw"
        how: dict[str, Any] = {"fit": data.fit, "interpolation": data.interpolation, "storage": storage}
        return Schema(cls.kind, fields, classes=names, colours=colours, background=data.background or "white", **how)

    def arrange(
        self, images: list[np.ndarray], last_file: bytes, data: Data
    ) -> tuple[list[np.ndarray], dict[str, Any]]:
        """From an example's decoded files to an image for each image field, and JSON for `annotate`."""
        return images, {}

    def read_truth(
        self, content: bytes, name: str, image: Picture, legend: Legend, config: Config
    ) -> tuple[bytes, Any]:
        """Of a file that is no plain image: what to store, and JSON for `annotate`, with its `size` and `notes`."""
        raise NotImplementedError

    def synthesize(self, image: np.ndarray, seed: int) -> tuple[np.ndarray, bytes]:
        """If it `learns_first_class`: a made-up example of another, from an upright image, and its stored mask."""
        raise NotImplementedError

    def annotate(
        self, labels: Sequence[tuple[Any, ...]], facts: Sequence[Mapping[str, Any]], data: Data
    ) -> Annotations:
        """`labels` are the source's own: numbers in `schema.classes`, or values. `facts` come from decoding."""
        return Annotations(self.schema.classes, labels, labels)

    def to_columns(self, stored: dict[str, list[Any]], values: Sequence[Any]) -> dict[str, list[Any]]:
        """A shard's features, from what was stored of the files and from `Annotations.values`."""
        return stored

    # Evaluation.

    def fits_outputs(self) -> bool:
        return True

    def outputs_like(self, field_type: type[Field], shape: tuple[int, ...] | None = None) -> list[str]:
        """Their names, `output` first. An export does not know its outputs' height and width."""
        names = sorted(self.outputs, key=lambda name: (name != "output", name))
        own = ((name, self.outputs[name]) for name in names if isinstance(self.outputs[name], field_type))
        return [name for name, field in own if shape is None or field.shape == shape or None in field.shape]

    @staticmethod
    def predicted(batch: Arrays, name: str) -> np.ndarray:
        """An output, even if a field has its name."""
        return batch.get(PREDICTED + name, batch[name])

    def compared_images(self) -> tuple[list[str], str | None]:
        """The outputs that are images, and the field that they should look like."""
        return self.outputs_like(Image), next(reversed(self.schema.images), None)

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        """By name. An output that a baseline leaves out keeps what the model predicted for one example."""
        return {"a constant prediction": {}}

    def deciding_metric(self, ranking_metric: str, own: Metrics, baseline: Metrics) -> str:
        """The metric on which a model must beat its baseline."""
        return ranking_metric

    def keep(self, batch: Arrays) -> Arrays:
        """A few numbers for each example of a batch with its predictions. The methods below get them as `kept`."""
        return {}

    def sketch(self, batch: Arrays) -> Arrays:
        """As `keep`, for what is too large to keep of more than a sample."""
        return {}

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        """Predictions beside ground truth, as [example, width]. Each pair must agree better than by chance."""
        return []

    def cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        """An example's `truth` and `prediction` in examples.csv, where they can be put in words."""
        return {}

    def output_cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        """Its last columns there, named as in predictions.csv."""
        return {}

    def mistakes(self, kept: Arrays) -> tuple[np.ndarray, np.ndarray] | None:
        """Which examples are wrong, and with what confidence. None if right and wrong are a matter of degree."""
        return None

    def missed_classes(self, kept: Arrays) -> dict[str, int]:
        """The classes that the model never finds, each with the number of examples that hold it."""
        return {}

    def findings(self, kept: Arrays, groups: np.ndarray | None, config: Config) -> dict[str, Any]:
        """The task's own tables and charts, as fields of an `Evaluation`."""
        return {}

    def doubts(self, evaluation: Evaluation, config: Config) -> Iterator[Doubt]:
        """What the gate must warn of or refuse, though the ranking metric does not show it."""
        return iter(())

    def keep_shared(self, batch: Arrays, shared: np.ndarray) -> Arrays:
        """As `keep`, for a score on only the classes that two models share. `counts` marks the relevant examples."""
        return {}

    def shared_series(self, kept: Arrays) -> dict[str, tuple[str, Series]]:
        """From `keep_shared`: the metric's name and its values, under the name of the gate's comparison."""
        return {}

    @property
    def compared_outputs(self) -> list[str]:
        """Those that two models are compared by."""
        return [name for name, field in self.outputs.items() if not isinstance(field, Flag)]

    def translate(self, outputs: Arrays, stored: Arrays, theirs: Schema) -> Arrays:
        """Another export's outputs for a stored batch, as this model's predict() would give them."""
        return {name: self.outputs[name].translate(own, theirs, self.schema) for name, own in outputs.items()}

    def aligned(self, found: Arrays, expected: Arrays) -> Arrays:
        """One runtime's outputs in the order of another's, where rounding can change that order."""
        return found

    def illustrate(
        self, shown: np.ndarray, example: Mapping[str, Any], kept: Arrays, row: int
    ) -> dict[str, np.ndarray]:
        """A gallery's images by role, if the fields cannot draw themselves."""
        return {}

    def suspects(self, kept: Arrays, groups: np.ndarray) -> Iterator[Suspect]:
        """The labels that held-out predictions speak against, if it `finds_suspects`."""
        raise NotImplementedError

    # Serving.

    def served_outputs(self, predictions: dict[str, Any], tf: Any) -> dict[str, Any]:
        """What an export adds to the model's own. TensorFlow is handed in, since this package must load without it."""
        return {}

    def select(self, outputs: dict[str, Any], min_score: float | None = None) -> dict[str, Any]:
        """One input's outputs, without any padding."""
        return outputs

    def overlay(self, outputs: Mapping[str, Any], shown: np.ndarray, size: tuple[int, ...]) -> np.ndarray | None:
        """Selected outputs that are not spatial, over a copy of an input that has this height and width."""
        return None

    def to_python(self, name: str, value: Any) -> Any:
        """One input's text output, for `Predictor.predict`."""
        texts = np.frompyfunc(lambda cell: cell.decode(errors="replace"), 1, 1)(np.array(value, object))
        return texts if isinstance(texts, str) else texts.tolist()

    def present(self, outputs: Mapping[str, Any]) -> Presentation:
        cells = self.plain_cells(outputs)
        return Presentation("", [], [cells] if cells else [])

    def plain_cells(self, outputs: Mapping[str, Any]) -> list[tuple[str, str]]:
        """A column for each value of each output that is not spatial."""
        cells = []
        for name, value in outputs.items():
            for index, cell in enumerate(() if self.outputs[name].is_spatial else np.ravel(value)):
                text = as_text(cell.decode(errors="replace")) if isinstance(cell, bytes) else str(cell)
                text = text.lower() if isinstance(self.outputs[name], Flag) else text
                cells.append((as_text(f"{name}_{index}" if np.ndim(value) else name), text))
        return cells

    def present_example(self, row: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], str]:
        """An example's images by field, and its ground truth in words."""
        schema = self.schema
        words = (field.describe(row[name], schema) for name, field in schema.fields.items())
        return {name: field.draw(row[name], schema) for name, field in schema.spatial.items()}, " ".join(words).strip()
