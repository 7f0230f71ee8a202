"""Sources, the dataset format, storage and the pipeline of stages. Nothing here imports TensorFlow."""
