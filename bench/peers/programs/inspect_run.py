"""`inspect_run.py WORK.json URL COUNT` plays the first COUNT tasks in Inspect, logged and scored.

Its tools look up prepared replies, so Inspect pays for no SQL and no tool server. It prints how many
calls they answered.
"""

import json
import sys
from pathlib import Path
from typing import Any

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolDef, ToolParams

path, url, count = sys.argv[1:]
work = json.loads(Path(path).read_text())
answered = []


def tool(name, description, parameters):
    async def execute(**kwargs: Any):
        answered.append(work["replies"][name][json.dumps(kwargs, sort_keys=True)])
        return answered[-1]

    return ToolDef(execute, name=name, description=description, parameters=ToolParams(**parameters))


task = Task(
    dataset=[Sample(input=question, target=answer) for question, answer in work["tasks"][: int(count)]],
    solver=[use_tools([tool(**each) for each in work["tools"]]), generate()],
    scorer=includes(),
)
(log,) = eval(task, model="openai-api/local/scripted", model_base_url=url, display="none")
if log.status != "success":
    sys.exit(str(log.error))
print(len(answered))
