"""Puts the report's parts into one HTML file of bounded size."""

import base64
import hashlib
import re
from pathlib import Path
from typing import Any

import jinja2

from pipeline import tasks
from pipeline.artifacts import evaluations, metric_text, outcomes, places
from pipeline.console import messages
from pipeline.files import storage
from pipeline.formats import charts
from pipeline.preparation import data_warnings
from pipeline.preparation.summary import PREVIEW, SIBLINGS
from pipeline.release.report import advice, commands, curves, earlier, overview, searching, tables
from pipeline.release.report.album import Album
from pipeline.release.report.subjects import Subject

MAX_BYTES = 4_800_000
MAX_ROWS = 1000
# The rows of a table and the bytes of all images. The first that leaves the page small enough is taken.
ALLOWANCES = ((MAX_ROWS, 3_200_000), (100, 2_400_000), (10, 500_000))
LONGEST_TEXT = 600
SCRIPT = Path(__file__).with_suffix(".js").read_text("utf-8")  # The page lets no other run.
_SECTION = re.compile(r'<section id="(\w+)"[^>]*><h2>([^<]*)')  # For the list of contents.


def write(subject: Subject) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": _as_text, "count": "{:,}".format, "date": earlier.show_date}
    template, parts = environment.get_template("page.html"), _parts(subject)
    for rows, room in ALLOWANCES:
        text = template.render(parts | _pictures(subject, Album(room)), max_rows=rows, contents=_SECTION.findall)
        page = text.encode(errors="backslashreplace")
        if len(page) <= MAX_BYTES:
            break
    path = storage.join(subject.root, places.REPORT)
    storage.write_bytes(path, page)
    return path


def _parts(subject: Subject) -> dict[str, Any]:
    evaluation = subject.evaluation
    parts: dict[str, Any] = {
        "subject": subject,
        "outcome": subject.outcome,
        "evaluation": evaluation,
        "drawn_at": outcomes.now(),
        "show": metric_text.show,
        "direction": overview.DIRECTIONS[subject.sign(subject.deciding_metric)],
        "score": tables.score(evaluation, subject.deciding_metric),
        "quality": overview.quality(subject),
        "serving": overview.serving(subject),
        "is_unfinished": bool(subject.outcome and subject.outcome.status in overview.UNFINISHED),
        "data_warnings": list(data_warnings.find(subject.dataset)) if subject.dataset else [],
        "of_siblings": subject.dataset and data_warnings.of_siblings(subject.dataset),
        "classes": [(own, tables.classes(subject, own)) for own in (evaluation, *subject.scored[1:])],
        "review": commands.review(subject.root),
        "script": SCRIPT,
        "script_hash": base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode(),
        "formats": tables.formats(subject),
        "curve": curves.validation(subject),
        "losses": charts.of_losses(subject.history.losses if subject.history else []),
        "search": subject.search and searching.part(subject.root, subject.search),
        "runs": earlier.runs(subject),
        "versions": earlier.versions(subject),
        "way_back": advice.way_back(subject),
        "repeat": None if subject.is_only_searched else advice.repeat(subject),
    }
    if evaluation:
        parts["metrics"] = tables.metrics(subject, evaluation)
        parts["slices"] = [(own, tables.slices(subject, own)) for own in subject.scored if own.slices]
        parts["trade_offs"] = [
            charts.Chart(own.title, own.across, own.points, marked=own.marked, counts=False)
            for own in evaluation.curves
        ]
        parts["operating_advice"] = tasks.find(subject.saved.schema).operating_advice if subject.saved else ""
        parts["objects"] = [(own, tables.objects(own)) for own in subject.scored if own.objects]
        parts["confused"] = [(own, tables.confused(own)) for own in subject.scored if own.confused]
        parts["reliability"] = evaluation.calibration and curves.reliability(evaluation.calibration)
    return parts | {"steps": advice.next_steps(subject)}  # Last, when every corrupt file is known.


def _pictures(subject: Subject, album: Album) -> dict[str, Any]:
    """In the order of their claim to the room that there is."""
    run, evaluation, dataset = subject.folders.run, subject.evaluation, subject.dataset
    parts: dict[str, Any] = {"mistakes": [], "suspects": [], "sheets": []}
    if run and evaluation and subject.saved:
        schema = subject.saved.schema
        for scored in subject.scored:
            if (gallery := subject.read(evaluations.read_mistakes, run, scored.split)) and (
                gallery.exhibits or scored.classes
            ):
                parts["mistakes"].append((scored, gallery.total, album.cases(gallery, schema)))
        parts["suspects"] = subject.suspects and album.cases(subject.suspects, schema)
        parts["sheets"] = album.of_run(run)
    for name, file, title in (("siblings", SIBLINGS, "Siblings"), ("preview", PREVIEW, "Training examples")):
        path = dataset and storage.join(dataset.folder, file)
        parts[name] = album.sheet(title, path) if path and storage.is_file(path) else None
    return parts


def _as_text(text: object, longest: int = LONGEST_TEXT) -> str:
    """A user's words, with no control character and no mark that reorders the line. Jinja escapes the markup."""
    whole = str(text)
    return messages.harmless(whole if len(whole) <= longest else f"{whole[: longest - 1]}…")
