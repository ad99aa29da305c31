"""Support for the formulas that patsy has parsed."""
