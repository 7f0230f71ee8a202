"""root/report.html: one file about the last run and what is served now, which needs no server and no network."""

from pipeline.release.report import page, subjects


def refresh(root: str) -> str:
    """Draws the report from the root's stored files alone, and returns its path."""
    return page.write(subjects.latest(root))
