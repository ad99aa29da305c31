"""Sends objects through the pipes of `multiprocessing`, and through other picklers.

Each module hooks `ForkingPickler` in its own way, since each hook is needed at a different time:
`wrap` in the process that sends a task, `pipes` in a worker that has received one, and `forwarding`
in any process that has loaded code by value.
"""
