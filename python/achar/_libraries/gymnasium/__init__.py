"""Support for the environments of Gymnasium and Gym."""
