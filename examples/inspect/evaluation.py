"""An Inspect evaluation whose tools run in Cloche. See docs/harnesses.md.

Its model is a script, so that it needs no key. It runs each sample's input as a command, and
answers with the output.
"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ChatMessageTool, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


def reply(messages: list[ChatMessage], *_: object) -> ModelOutput:
    last = messages[-1]
    if isinstance(last, ChatMessageTool):
        output = ModelOutput.from_content("script", last.text)
    else:
        output = ModelOutput.for_tool_call("script", "bash", {"command": last.text})
    output.usage = ModelUsage()  # or else Inspect downloads a tokenizer, to count
    return output


@task
def shell_work() -> Task:
    return Task(
        dataset=[
            Sample("awk '{ sum += $1 } END { print sum }' numbers", target="5050"),
            Sample("rev word", files={"/data/word": "ehcolc"}, target="cloche"),
            Sample("cat made", setup="expr 6 '*' 7 > made", target="42"),
        ],
        solver=[use_tools(bash()), generate()],
        scorer=includes(),
        model=get_model("mockllm/script", custom_outputs=reply),
        sandbox=("e2b", "Dockerfile"),
    )
