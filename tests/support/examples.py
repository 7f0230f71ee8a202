from pipeline.formats import records


def encode_example(features):
    return records.encode_examples({name: [value] for name, value in features.items()})[0] if features else b""
