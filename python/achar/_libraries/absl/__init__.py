"""Support for absl's flags."""
