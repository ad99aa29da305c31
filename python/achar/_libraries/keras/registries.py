"""Names the tables in which Keras knows a program's classes."""

TABLES = [
    ("keras.src.saving.object_registration", "GLOBAL_CUSTOM_OBJECTS"),
    ("keras.src.saving.object_registration", "GLOBAL_CUSTOM_NAMES"),
]
