"""What a training step is given, for the checks that trace a step and train nothing."""

from configs.schema import Config
from pipeline import tasks
from pipeline.formats.tiling import Tiling
from pipeline.schema import Schema
from trainer.learning.built_model import BuiltModel
from trainer.model import FrozenFeatureModel
from trainer.models import find_model_class


def step_schema(config: Config, stored: Schema | None = None) -> Schema:
    whole = frozen_model(config, stored)
    return whole.feature_schema() if whole else _image_schema(config, stored)


def frozen_model(config: Config, stored: Schema | None = None) -> FrozenFeatureModel | None:
    """The whole model, if it has frozen features."""
    if not issubclass(find_model_class(config.model.name), FrozenFeatureModel):
        return None
    whole = BuiltModel(config, _image_schema(config, stored), config.runtime.precision).model
    assert isinstance(whole, FrozenFeatureModel)
    return whole


def _image_schema(config: Config, stored: Schema | None) -> Schema:
    """With no dataset's schema to go by, there are as many classes as data.classes or data.label_count says."""
    data = config.data
    task = tasks.of_kind(data.kind)
    classes = (data.classes or map(str, range(data.label_count))) if task.predicts_classes else ()
    schema = stored or task.schema_for(data, classes)
    tiling = Tiling.of(schema.frame, config.model.tile_side)
    return schema.at_size(tiling.tile) if tiling else schema
