"""The trust gate: what a load allows when `trust` is not `True`.

`rules` lists the names that need no trust, each with the checks that stand in for calling it.
`gate` applies them to what the stream does. `costs` bounds the work that a small file can ask for.
"""
