"""Support for the experiments of sacred."""
