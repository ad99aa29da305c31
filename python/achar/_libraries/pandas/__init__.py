"""Support for pandas' frames, series and indexes."""
