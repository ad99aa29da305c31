"""The trust gate: what a load allows when `trust` is not `True`.

`trust` finds the rule of a name that needs no trust: the checks that stand in for calling it.
`gate` applies them to what the stream does. `costs` bounds the work that a small file can ask for.
"""
