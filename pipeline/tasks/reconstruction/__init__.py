"""From an image to the same image, as an autoencoder or a denoiser learns. Its data is a classifier's."""

from pipeline.artifacts.metric_text import Meaning
from pipeline.tasks.image_to_image import ImageOutput
from pipeline.tasks.reconstruction import settings


class Reconstruction(ImageOutput):
    kind, truth = "classes", "image"
    models = {"autoencoder": settings.Autoencoder}
    metrics = {"pca_mse": Meaning(False, "The mse of PCA with a code of the same size, for comparison.")}


VARIANTS = (Reconstruction,)
