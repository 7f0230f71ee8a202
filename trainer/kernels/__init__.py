"""Loading TensorFlow, and the ops that run in place of its own."""
