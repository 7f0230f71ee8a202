"""Finds a run's dataset, preparing it if need be, and checks that it suits the model. It needs no TensorFlow."""

from configs.errors import InputError
from configs.schema import Config
from pipeline import tasks
from pipeline.artifacts.places import default_data_dir
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.machines.tpus import Tpu
from pipeline.schema import Schema

LEAST_MEGABYTES_VERIFIED = 1024


def open_dataset(
    config: Config, data_dir: str | None, trained_on: Schema | None = None, tpu: Tpu | None = None
) -> Dataset:
    dataset = Dataset.open(data_dir) if data_dir else _prepare(config, tpu)
    found = dataset.schema
    needed = trained_on or tasks.schema_like(found, config.data)
    if found != needed:
        same_arrays = found.describe() == needed.describe()
        have, need = (_describe_classes(s) if same_arrays else s.describe() for s in (found, needed))
        raise InputError(
            f"The dataset in {dataset.folder} holds {have}, but the model of {config.name} takes {need}. "
            "Prepare the source with the same --config and --set flags, or train with the dataset's."
        )
    dataset.verify(max_read_bytes=max(config.runtime.memory_megabytes, LEAST_MEGABYTES_VERIFIED) * 2**20)
    return dataset


def _describe_classes(schema: Schema) -> str:
    colours = f" in the colours {schema.colours}" if schema.colours else ""
    ignored = "" if schema.ignore_label is None else f" with {schema.ignore_label} ignored"
    return f"the classes {schema.classes}{colours}{ignored}"


def _prepare(config: Config, tpu: Tpu | None) -> Dataset:
    from pipeline.preparation import build
    from pipeline.sources.source import locate

    data_dir = storage.normalize(default_data_dir(config.name))
    source = locate(config, outputs=(storage.normalize("runs"),))
    existing, wanted = Dataset.find(data_dir), build.fingerprint(source, config)
    if existing and existing.manifest.get("fingerprint") != wanted:  # Another run may still need that one.
        data_dir = f"{data_dir}-{wanted[:12]}"
    return build.prepare(config, data_dir, source=source, tpu=tpu)
