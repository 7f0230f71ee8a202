"""What a search says when it is over: its table, its best trial, and how to serve that."""

from configs.errors import DivergedError, InputError
from pipeline.artifacts import places, searches
from pipeline.artifacts.searches import Search
from pipeline.console.command import log, log_table
from pipeline.files import storage
from pipeline.release.report import searching
from pipeline.release.run_request import RunRequest

RESULT_VERSION = 1


def conclude(request: RunRequest, search: Search) -> None:
    root, best = request.root, search.best
    rows = [[own.name, own.result.status, search.show(own), *own.settings.values()] for own in search.trials]
    log.info("")
    log_table([["Trial", "Status", f"{search.metric or 'Score'} on val", *search.space], *rows])
    if best is None:
        failure = DivergedError if search.with_status("diverged") else InputError
        raise failure(f"No trial finished; {searches.path(root, searches.TABLE)} says why. Search lower rates.")
    paths = {"config": searches.path(root, searches.BEST), "report": storage.join(root, places.REPORT)}
    if request.result_file:
        result = {"trial": best.number, "settings": best.settings, "metrics": {search.metric: best.result.value}}
        result |= {"split": "val", "root": root, "model_dir": storage.join(root, places.MODEL, best.run)}
        storage.write_json(request.result_file, {"format_version": RESULT_VERSION, **result, **paths})
    log.info("\n%s\nBest: %s\nReport: %s", " ".join(search.verdict()), paths["config"], paths["report"])
    log.info(
        "Nothing was pushed. This judges and serves it, with no more training:\n  %s", searching.serve(root, search)
    )
