"""E2B's code interpreter, inside a session.

    agent ── passes connections ──> server ── asks for processes ──> zygote
                                       └── one kernel for each context

| Kernel                      | Its process       | The server's end  | Between them           |
| Python                      | python_kernel.py  | pipe_kernel.py    | A socket and a spool   |
| Bash, JavaScript            | See languages.py  | pipe_kernel.py    | A socket and two pipes |
| Any that Jupyter could find | Its kernelspec's  | jupyter_kernel.py | Jupyter's protocol     |
"""
