"""Authenticates every request, and limits its rate and the size of its body."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hardwon.recall.api_keys import Keys
from hardwon.recall.http import otlp
from hardwon.recall.http.dns_rebinding import is_foreign, is_loopback
from hardwon.schemas.access import Caller
from hardwon.schemas.errors import HardwonError

_API = "/v1/"
METRICS = "/metrics"
_MAX_UPLOAD_BYTES = 16 << 20
_MAX_REQUEST_BYTES = 1 << 20

_RECALL = "/v1/recall"
_UPLOADS = ("/v1/episodes", "/v1/guard", _RECALL, *otlp.PATHS)
_MAX_VALUES = 100_000
_BURST_SECONDS = 2
_MAX_BUCKETS = 10_000
_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"
# Swagger's page starts from an inline script. It shows nothing that a user wrote.
_DOCS_POLICY = f"{_POLICY}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"


@dataclass(frozen=True)
class Rules:
    keys: Keys
    keyless: Caller | None
    """The caller of each request while there are no keys. None unless bound to loopback.
    """
    requests_per_second: float


class AccessMiddleware:
    def __init__(self, app: ASGIApp, rules: Rules) -> None:
        self._app, self._rules, self._keyless = app, rules, rules.keyless
        self._buckets: dict[str, tuple[float, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                is_docs = scope["path"] == "/docs"
                headers["Content-Security-Policy"] = _DOCS_POLICY if is_docs else _POLICY
                headers["X-Content-Type-Options"] = "nosniff"
                is_api = scope["path"].startswith(_API)
                headers["Cache-Control"] = "no-store" if is_api else "no-cache"
            await send(message)

        headers = Headers(scope=scope)
        try:
            # Otherwise any web page that the user opens could reach the server by DNS rebinding.
            if _is_foreign(headers) and self._keyless_caller():
                raise HTTPException(403, "a server without keys answers only to a loopback address")
            if scope["path"].startswith(METRICS):
                _require_local(scope, headers)
            elif scope["path"].startswith(_API):
                scope.setdefault("state", {})["caller"] = self._authenticate(scope, headers)
                receive = _limit_body(receive, headers, scope["path"])
        except HTTPException as refusal:
            status, message = refusal.status_code, refusal.detail
            problem: Response = JSONResponse({"error": message}, status, refusal.headers)
            if scope["path"] in otlp.PATHS:
                problem = otlp.error_response(headers, status, message, refusal.headers)
            await problem(scope, receive, send_with_security_headers)
        else:
            await self._app(scope, receive, send_with_security_headers)

    def _keyless_caller(self) -> Caller | None:
        with _reading_keys():
            if self._keyless and self._rules.keys.all():
                self._keyless = None  # Deleting the key file must not open the server.
        return self._keyless

    def _authenticate(self, scope: Scope, headers: Headers) -> Caller:
        keyless = self._keyless_caller()
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        with _reading_keys():
            key = self._rules.keys.caller_of(secret.strip()) if scheme.lower() == "bearer" else None
        self._take_token(key.id if key else f"from {_client_of(scope)}")
        if key:
            return key.caller
        if keyless is None:
            message = "send a valid key, as `Authorization: Bearer <key>`"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        return keyless

    def _take_token(self, name: str) -> None:
        """Take a token from the caller's token bucket, or raise a 429."""
        rate, now = self._rules.requests_per_second, time.monotonic()
        capacity = max(1, _BURST_SECONDS * rate)
        tokens, updated_at = self._buckets.pop(name, (capacity, now))
        tokens = min(capacity, tokens + rate * (now - updated_at))
        self._buckets[name] = tokens - (tokens >= 1), now
        if len(self._buckets) > _MAX_BUCKETS:
            del self._buckets[next(iter(self._buckets))]
        if rate and tokens < 1:
            wait = {"Retry-After": str(math.ceil((1 - tokens) / rate))}
            raise HTTPException(429, f"the limit is {rate:g} requests a second", wait)


@contextmanager
def _reading_keys() -> Iterator[None]:
    try:
        yield
    except HardwonError:
        raise HTTPException(503, "the server cannot read its keys") from None


def _require_local(scope: Scope, headers: Headers) -> None:
    """The metrics sum over all tenants, so no tenant's key may read them."""
    is_forwarded = not {"forwarded", "x-forwarded-for"}.isdisjoint(headers)
    if is_forwarded or _is_foreign(headers) or not is_loopback(_client_of(scope)):
        raise HTTPException(403, "from another machine, read the metrics at `metrics_port`")


def _is_foreign(headers: Headers) -> bool:
    return is_foreign(headers.get("host", ""), headers.get("origin"))


def _client_of(scope: Scope) -> str:
    return str((scope.get("client") or [""])[0])


def _limit_body(receive: Receive, headers: Headers, path: str) -> Receive:
    max_bytes, size, values = _MAX_UPLOAD_BYTES if path in _UPLOADS else _MAX_REQUEST_BYTES, 0, 0
    too_large = HTTPException(413, f"the body is larger than {max_bytes >> 20} MiB")
    if int(headers.get("content-length", 0)) > max_bytes:
        raise too_large

    async def receive_within_limits() -> Message:
        nonlocal size, values
        message = await receive()
        size += len(body := message.get("body", b""))
        if size > max_bytes:
            raise too_large
        # Only an image makes a recall large, and parsing many values would block the event loop.
        values += sum(map(body.count, b",[{")) if path == _RECALL else 0
        if values > _MAX_VALUES:
            raise HTTPException(413, f"the body has more than {_MAX_VALUES:,} commas and brackets")
        return message

    return receive_within_limits
