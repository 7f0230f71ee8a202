"""Predicts any number of files with a served model. Run it again to resume after any interruption.

shardline predict --model=ROOT|MODEL_DIR|EXPORT --input=FILE_OR_DIR --output_dir=DIR [Beam's own flags]
"""

import sys
from collections.abc import Sequence

from absl import flags

from configs.errors import InputError
from pipeline.console import command

SETTABLE = ("limits.", "data.text_encoding=")


def define_flags() -> flags.FlagValues:
    values = command.base_flags()
    flags.DEFINE_string("model", None, "A root, for the version that it serves; a run; or an export.", values)
    flags.DEFINE_string("input", None, "An image, a folder, an archive, a URL or gs://...", values)
    flags.DEFINE_string("output_dir", None, "Where the results go.", values)
    flags.DEFINE_bool("full_resolution", False, "Run each image at its own size.", values)
    flags.DEFINE_float("min_score", None, "For a detector, in place of its threshold.", flag_values=values)
    flags.DEFINE_integer("batch_size", None, "Default: the model's evaluate.batch_per_replica.", 1, flag_values=values)
    flags.DEFINE_multi_string("set", [], "Overrides a key of limits, or data.text_encoding.", values)
    return values


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run_command(_predict, define_flags(), arguments, usage=__doc__, keep_unknown=True)


def _predict(values: flags.FlagValues, beam_flags: list[str]) -> None:
    from pipeline.artifacts import exports, places
    from pipeline.files import storage
    from pipeline.preparation import workers
    from trainer.serving import bulk
    from trainer.serving.prediction import Options

    beam_options = workers.options_from(beam_flags, values)
    if missing := [name for name in ("model", "input", "output_dir") if values[name].value is None]:
        raise InputError(f"--{missing[0]} is missing. Pass --model=ROOT --input=FILE_OR_DIR --output_dir=DIR.")
    if fixed := [text for text in values.set if not text.startswith(SETTABLE)]:
        raise InputError(f"--set={fixed[0]} is fixed by the export. Only limits.* and data.text_encoding can be set.")
    output_dir, folder = storage.normalize(values.output_dir), places.find_export(values.model)
    _, config = exports.schema_and_config(folder, values.set)
    batch_size = values.batch_size or config.evaluate.batch_per_replica
    options = Options(output_dir, values.full_resolution, batch_size, config.limits.max_megapixels, values.min_score)
    bulk.predict(folder, config, values.input, options, beam_options)


if __name__ == "__main__":
    sys.exit(main())
