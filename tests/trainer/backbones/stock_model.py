"""A user's model on a network of keras.applications, cut down to two blocks."""

import importlib

import keras

from trainer.models.classifier import Classifier

BLOCK = {"kernel_size": 3, "repeats": 2, "filters_in": 8, "filters_out": 8, "expand_ratio": 1, "id_skip": True}


def efficientnet(shape, weights=None):
    family = importlib.import_module(keras.applications.EfficientNetB0.__module__)
    blocks = [{**BLOCK, "strides": 1, "se_ratio": 0.25}]
    options = {"include_top": False, "pooling": "avg", "input_shape": shape, "weights": weights}
    return family.EfficientNet(0.05, 1, 32, drop_connect_rate=0.6, blocks_args=blocks, **options)


class Stock(Classifier):
    def network(self, image_shape, class_count):
        inner = efficientnet(image_shape, self.settings.options["weights"])
        head = [keras.layers.Dropout(0.2), keras.layers.Dense(class_count, dtype="float32")]
        return keras.Sequential([keras.Input(image_shape), inner, *head])
