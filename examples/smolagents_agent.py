"""smolagents' own E2B executor, unchanged, with its code running in Cloche.

Needs smolagents and e2b-code-interpreter, and the variables that `cloche env` prints.
"""

from typing import Any

from smolagents import ChatMessage, CodeAgent, MessageRole, Model

STEPS = [
    "primes = [n for n in range(2, 100) if all(n % d for d in range(2, n))]\nprint(len(primes))",
    "import socket\nfinal_answer(f'{sum(primes)}, from {socket.gethostname()[:6]}')",
]


class ScriptedModel(Model):
    """In place of a real one, such as smolagents' LiteLLMModel."""

    def generate(self, *_: Any, **__: Any) -> ChatMessage:
        return ChatMessage(MessageRole.ASSISTANT, f"<code>\n{STEPS.pop(0)}\n</code>")


with CodeAgent(tools=[], model=ScriptedModel(), executor_type="e2b", verbosity_level=-1) as agent:
    print(agent.run("What is the sum of the primes below 100?"))
