"""Support for scikit-learn's models."""
