"""Names the functions of Polars that use its global generator, whose state cannot be read."""

import polars as pl

SEEDERS = ((pl, "set_random_seed"),)
SAMPLERS = (
    *((cls, "sample") for cls in (pl.DataFrame, pl.Expr, pl.Series)),
    *((cls, "shuffle") for cls in (pl.Expr, pl.Series)),
)
