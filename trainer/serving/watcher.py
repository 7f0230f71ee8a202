"""Keeps the newest version loaded. A request holds on to the model that it began with, so a swap drops none."""

from pipeline.artifacts import places
from pipeline.console.command import log, printable
from pipeline.files import storage
from trainer.serving.live_model import LiveModel


class Watcher:
    """`export_dir` is a root, a run, a folder of numbered versions, or one version."""

    def __init__(self, export_dir: str) -> None:
        self._export_dir = export_dir
        self._tried = places.find_export(export_dir)
        self.model = LiveModel(self._tried)
        self._last_warning = ""

    def poll(self) -> None:
        try:
            newest = places.find_export(self._export_dir)
            if newest != self.model.export.folder and (newest != self._tried or storage.is_remote(newest)):
                self._tried = newest  # A local version that failed once would fail again; a download may not.
                self.model = LiveModel(newest)
                log.info("Now serving version %s.", self.model.version)
        except Exception as error:  # Whatever is wrong with a new version, the old one goes on serving.
            if str(error) != self._last_warning:
                log.warning("Version %s stays in service: %s", self.model.version, printable(str(error)))
            self._last_warning = str(error)
