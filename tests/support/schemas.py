from pipeline import tasks


def schema_for(data, classes=(), dtype="uint8", truth="", colours=()):
    return tasks.of_kind(data.kind, truth).schema_for(data, classes, colours).at_depth(dtype)
