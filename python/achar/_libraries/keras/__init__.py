"""Support for the layers, models, optimizers and metrics of Keras 3."""
