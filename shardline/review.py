"""A local page on which to check and correct a root's labels, and train again. It never changes the source.

shardline review --root=DIR [--port=N] [--unlabelled=DIR]

With a new root and --unlabelled it starts from no labels at all. Only then does it take --config and --set.
"""

import sys
import threading
from collections.abc import Sequence

from absl import flags

from pipeline.console import command
from pipeline.files import storage


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.common_flags()
    values["config"].help = "For a start from no labels: a YAML file or a preset. Default: photos."
    flags.DEFINE_string("root", None, "The --root of `shardline run`. Required.", values, required=True)
    flags.DEFINE_integer("port", 8502, "On 127.0.0.1. 0 picks a free one.", 0, 65535, flag_values=values)
    flags.DEFINE_string("unlabelled", None, "A folder of images with no labels.", values)
    return command.run_command(_review, values, arguments, usage=__doc__)


def _review(values: flags.FlagValues, _: list[str]) -> None:
    from shardline.reviewing.app import create_app
    from shardline.reviewing.desk import Desk
    from trainer.serving.connections import create_server, listen

    root, unlabelled = storage.normalize(values.root), values.unlabelled and storage.normalize(values.unlabelled)
    with listen("127.0.0.1", values.port) as listener:
        desk = Desk(root, unlabelled, values.config, values.set)
        server = create_server(create_app(desk), listener)
        threading.Thread(target=server.run, daemon=True).start()
        command.log.info("Review the labels at http://%s:%d/", *listener.getsockname())
        try:
            desk.keep_up()
        except KeyboardInterrupt:  # Ctrl-C is how it is meant to end.
            server.task_dispatcher.shutdown()


if __name__ == "__main__":
    sys.exit(main())
