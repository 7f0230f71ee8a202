"""A local preview that speaks TensorFlow Serving's REST protocol, and picks up newly pushed versions.

shardline serve --export_dir=ROOT [--port=N]
"""

import os
import sys
import threading
import time
from collections.abc import Sequence

from absl import flags

from pipeline.artifacts import places
from pipeline.console import command
from pipeline.files import storage
from trainer.kernels.runtime import load_tensorflow

POLL_SECONDS = 1


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_string("export_dir", "runs/demo/serving", "A root, a run, a folder of versions, or one.", values)
    flags.DEFINE_integer("port", 8501, "0 picks a free one.", 0, 65535, flag_values=values)
    flags.DEFINE_string("host", "127.0.0.1", "The address to listen on. The server checks no identity.", values)
    return command.run_command(_serve, values, arguments, usage=__doc__)


def _serve(values: flags.FlagValues, _: list[str]) -> None:
    from trainer.serving.connections import create_server, listen

    with listen(values.host, values.port) as listener:
        places.find_export(values.export_dir)  # A wrong path is refused before the wait for TensorFlow.
        # oneDNN's own pool never shrinks, so what one huge image took would add to every later request.
        os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
        load_tensorflow()

        from trainer.serving.app import create_app
        from trainer.serving.watcher import Watcher

        watcher = Watcher(storage.normalize(values.export_dir))
        server = create_server(create_app(watcher), listener)
        threading.Thread(target=server.run, daemon=True).start()
        command.log.info("Serving version %s at http://%s:%d/", watcher.model.version, *listener.getsockname()[:2])
        try:
            while True:
                time.sleep(POLL_SECONDS)
                watcher.poll()
        except KeyboardInterrupt:  # Ctrl-C is how a server is meant to end.
            server.task_dispatcher.shutdown()


if __name__ == "__main__":
    sys.exit(main())
