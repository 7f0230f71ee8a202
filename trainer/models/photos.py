"""Logistic regression on a frozen backbone's features."""

from pipeline.tasks.classification import choices
from trainer.model import Arrays
from trainer.models.linear_probe import LinearProbe
from trainer.models.photo_classifier import PhotoClassifier


class Photos(LinearProbe, PhotoClassifier):
    def _choose(self, held: Arrays) -> None:
        some, importance = choices.sample(held["truth"]), self._per_class.importance.numpy()
        mix = choices.best_mix(held["logits"][some], held["truth"][some], importance, self.has_several_labels)
        self._set_mix(mix, held)
        super()._choose(held)
