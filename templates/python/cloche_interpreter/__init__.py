"""E2B's code interpreter, inside a session.

    agent ── passes connections ──> server ── asks for kernels ──> zygote
                                       └── one kernel for each context: Python, bash or Node

A kernel has a socket, on which it gets a cell and answers with events, as lines of JSON, and two
pipes for what it and its children print.
"""
