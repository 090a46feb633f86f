"""An OpenAI-compatible server that says what it is told to."""

import json
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.support.loopback import serve

VERIFY_IN_EU = {
    "type": "order",
    "action": "verify",
    "followed_by": "ship",
    "context_key": "region",
    "context_value": "eu",
}


@dataclass
class ScriptedLlm:
    url: str = ""
    content: str = '{"rules": []}'
    raw: object = None
    """If set, the whole body, in place of a completion."""
    status: int = 200
    delay: float = 0
    requests: list = field(default_factory=list)
    keys: list = field(default_factory=list)

    def propose(self, *rules):
        self.content = json.dumps({"rules": rules})

    def answer(self, method, path, headers, body):
        self.requests.append(body)
        self.keys.append(headers["Authorization"])
        time.sleep(self.delay)
        message = {"role": "assistant", "content": self.content}
        completion = {
            "id": "reply",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        }
        return self.status, completion if self.raw is None else self.raw


@contextmanager
def scripted_llm():
    llm = ScriptedLlm()
    with serve(llm.answer) as url:
        llm.url = f"{url}/v1"
        yield llm
