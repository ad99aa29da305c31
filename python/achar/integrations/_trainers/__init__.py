"""Holds the code that the Lightning and transformers integrations share."""
