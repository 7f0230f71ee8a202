"""Draws a labelled 5x5 grid of the first examples that a model will be fed, after augmentation.

python -m trainer.preview --config=C [--source=S | --data_dir=DIR] [--output=FILE]
"""

import sys
import tempfile
from collections.abc import Sequence

from absl import flags

from configs.loader import DEFAULT_PRESET, load_config
from pipeline.console import command
from pipeline.files import ownership, storage
from pipeline.files.cache import cache_folder

SIDE = 5


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.common_flags()
    command.define_source_flag(values)
    flags.DEFINE_string("data_dir", None, "A prepared dataset. Default: prepare the config's source.", values)
    flags.DEFINE_string("output", None, "The PNG to write. Default: runs/previews/<config>.png.", values)
    return command.run_command(_draw, values, arguments, usage=__doc__)


def _draw(values: flags.FlagValues, _: list[str]) -> None:
    config = load_config(values.config or DEFAULT_PRESET, command.overrides_from(values))
    output = storage.normalize(values.output or f"runs/previews/{config.name}.png")

    notes = str(cache_folder())  # Not beside the file, which may be in any folder of the user's.
    ownership.check_recorded(notes, [output] if values.output and storage.is_file(output) else [], "--output")
    from trainer.kernels import runtime
    from trainer.running import training_data

    dataset = training_data.open_dataset(config, values.data_dir)
    runtime.load_tensorflow()

    from trainer.running.fed_examples import draw_fed_examples

    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(draw_fed_examples(dataset, config, SIDE))
        ownership.record(notes, [file.name])
        storage.copy_in(file.name, output)
    command.log.info("Picture: %s", output)


if __name__ == "__main__":
    sys.exit(main())
