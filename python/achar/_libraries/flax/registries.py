"""Names the tables in which Flax's decorators and functions enter a class."""

TABLES = [
    ("flax.serialization", "_STATE_DICT_REGISTRY"),
    ("flax.nnx.variablelib", "VariableTypeCache"),
]
