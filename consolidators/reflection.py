"""Sends one reflection request to an OpenAI-compatible server."""

import asyncio
from collections.abc import Sequence

from hardwon.consolidators.prompt import INSTRUCTIONS, MOST_PROPOSALS, Reply
from hardwon.schemas.job import JobFailure, ReflectionRequest
from hardwon.schemas.settings import Llm
from hardwon.schemas.stream import Proposal, Proposals


def reflect_each(requests: Sequence[ReflectionRequest], llm: Llm) -> list[Proposals | JobFailure]:
    return [reflect(request, llm) for request in requests]


def reflect(request: ReflectionRequest, llm: Llm) -> Proposals | JobFailure:
    """Make exactly one call, which may block for the LLM's whole timeout."""
    from openai import OpenAIError
    from pydantic_ai.exceptions import AgentRunError, ModelHTTPError, UnexpectedModelBehavior

    # Causes quote nothing from the reply, which may repeat episodes or the key.
    try:
        reply = asyncio.run(asyncio.wait_for(_ask(request.prompt, llm), llm.timeout_seconds))
    except TimeoutError:
        return JobFailure(cause=f"no reply within {llm.timeout_seconds:g} s")
    except ModelHTTPError as error:
        return JobFailure(cause=f"the server answered HTTP {error.status_code}")
    except (UnexpectedModelBehavior, ValueError, LookupError):
        return JobFailure(cause="the reply does not fit its schema")
    except (AgentRunError, OpenAIError):
        return JobFailure(cause="the server cannot be reached, or did not answer as an LLM")
    questions = dict.fromkeys(rule.question() for rule in reply.rules[:MOST_PROPOSALS])
    proposals = [Proposal(question=question, model=llm.model) for question in questions]
    return Proposals(key=request.key, proposals=proposals)


async def _ask(prompt: str, llm: Llm) -> Reply:
    from openai import AsyncOpenAI
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    # With no key at all, the client would send OPENAI_API_KEY to whatever server this is.
    key = llm.api_key.get_secret_value() if llm.api_key else "unset"
    async with AsyncOpenAI(base_url=llm.base_url, api_key=key, max_retries=0) as client:
        agent = Agent(
            OpenAIChatModel(llm.model, provider=OpenAIProvider(openai_client=client)),
            instructions=INSTRUCTIONS,
            output_type=NativeOutput(Reply),
            retries=0,
        )
        return (await agent.run(prompt)).output
