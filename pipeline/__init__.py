"""Sources, the dataset format, storage and the chain of stages. Nothing here imports TensorFlow."""
