"""Support for the formulas of statsmodels."""
