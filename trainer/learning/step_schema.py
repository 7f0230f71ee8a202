"""What a training step is given, for the checks that trace a step and train nothing."""

from configs.schema import Config
from pipeline import tasks
from pipeline.formats.tiling import Tiling
from pipeline.schema import Schema
from trainer.learning.built_model import BuiltModel
from trainer.model import FrozenFeatureModel
from trainer.models import find_model_class


def step_schema(config: Config, stored: Schema | None = None) -> Schema:
    """With no dataset's schema to go by, there are as many classes as data.classes or data.label_count says."""
    data = config.data
    task = tasks.of_kind(data.kind)
    classes = (data.classes or map(str, range(data.label_count))) if task.predicts_classes else ()
    schema = stored or task.schema_for(data, classes)
    if tiling := Tiling.of(schema.frame, config.model.tile_side):
        schema = schema.at_size(tiling.tile)
    if not issubclass(find_model_class(config.model.name), FrozenFeatureModel):
        return schema
    whole = BuiltModel(config, schema).model
    assert isinstance(whole, FrozenFeatureModel)
    return whole.feature_schema()
