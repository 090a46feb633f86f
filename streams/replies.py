"""Gets an LLM's replies to reflection requests. A failure is counted, and changes nothing."""

import logging
from collections.abc import Sequence

from hardwon.schemas.job import JobFailure, ReflectEach, ReflectionRequest
from hardwon.schemas.stream import Proposals
from hardwon.schemas.tally import Tally

_logger = logging.getLogger(__name__)


def gather_replies(
    requests: Sequence[ReflectionRequest], reflect_each: ReflectEach, tally: Tally
) -> list[Proposals]:
    replies = []
    for request, reply in zip(requests, reflect_each(requests), strict=True):
        tally.add("llm_calls")
        if isinstance(reply, JobFailure):
            tally.add("llm_failures")
            _logger.warning("the LLM failed (%s): %s", request.key, reply.cause)
        else:
            replies.append(reply)
    return replies
