"""Classes by value: taking one apart, putting it together, and telling it from another.

Whatever a library generated for a class is saved as the request that generated it, so each module
named after a kind of class has two halves: `describe` for the save, and its inverse for the load.
"""
