"""The reranker over HTTP."""

import gc
import hmac
import ipaddress
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rankmill.errors import ConfigError, RequestError
from rankmill.serve.reranker import Reranker
from rankmill.serve.schema import REPLY, REQUEST

TOKEN_VARIABLE = "RANKMILL_TOKEN"
MOST_BYTES = 8 << 20
_SHORTEST_TOKEN = 16
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "A web page sent it, to a server that has no token.",
    413: "The body, or its number of candidates, events or columns, is past the limit.",
    422: "A field is missing, or has the wrong type.",
}

Handler = Callable[[Request], Awaitable[Response]]


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Refuses any address but loopback, unless there is a token."""
    if token and len(token) < _SHORTEST_TOKEN:
        raise ConfigError(f"{TOKEN_VARIABLE} must have at least {_SHORTEST_TOKEN} characters")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not token and not ipaddress.ip_address(address[0]).is_loopback:
            raise ConfigError(f"--host {host} can be reached from other machines, so set {TOKEN_VARIABLE} to a secret")
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(reranker: Reranker, listener: socket.socket, token: str | None) -> None:
    """Until Ctrl-C or SIGTERM, after which it finishes its requests and writes its log."""
    gc.freeze()  # a full collection over the imported libraries would hold requests up for 100 ms
    config = uvicorn.Config(application(reranker, token), access_log=False, log_level="warning", server_header=False)
    uvicorn.Server(config).run([listener])


def application(reranker: Reranker, token: str | None = None) -> Starlette:
    def is_trusted(request: Request) -> bool:
        if not token:
            return "origin" not in request.headers
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token.encode())

    def refuse(status: int, message: str = "") -> Response:
        reranker.metrics.refused.labels(status).inc()
        return _json(
            {"error": message or _REFUSALS[status]}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        )

    def guarded(handler: Handler) -> Handler:
        async def call(request: Request) -> Response:
            return await handler(request) if is_trusted(request) else refuse(401 if token else 403)

        return call

    async def rerank(request: Request) -> Response:
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > MOST_BYTES:
                    return refuse(413, f"the body is larger than {MOST_BYTES >> 20} MB")
            # A millisecond of work is done in place: a thread pool would only add its own.
            return _json(reranker.rerank(bytes(body)))
        except RequestError as error:
            return _json({"error": str(error)}, error.status)
        except ClientDisconnect:
            return Response(status_code=400)

    async def health(request: Request) -> Response:
        found = reranker.health()
        return _json(found if is_trusted(request) else {"status": found["status"]})

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(reranker.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def document(_: Request) -> Response:
        return _json(openapi())

    async def unknown(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        told = f"{error.detail}. There is POST /rerank, and GET /health, /metrics and /openapi.json."
        return _json({"error": told}, error.status_code, dict(error.headers or {}))

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        reranker.close()

    routes = [Route("/rerank", guarded(rerank), methods=["POST"]), Route("/health", health)]
    routes += [Route("/metrics", guarded(metrics)), Route("/openapi.json", document)]
    return Starlette(routes=routes, exception_handlers={HTTPException: unknown}, lifespan=lifespan)


def openapi() -> dict[str, Any]:
    named, definitions = TypeAdapter.json_schemas(
        [("request", "validation", REQUEST), ("reply", "validation", REPLY)],
        ref_template="#/components/schemas/{model}",
    )

    def body(schema: Any, description: str) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
    rerank = {
        "summary": "Put a list's candidates in their final order",
        "requestBody": body(named["request", "validation"], "The list and its candidates.") | {"required": True},
        "responses": {"200": body(named["reply", "validation"], "The final order.")}
        | {str(status): body(error, meaning) for status, meaning in _REFUSALS.items()},
    }
    health = body({"type": "object"}, "`status` is `ok`, or `degraded` with `problems`. Either way it answers.")
    return {
        "openapi": "3.1.0",
        "info": {"title": "rankmill", "version": version("rankmill")},
        "paths": {
            "/rerank": {"post": rerank},
            "/health": {"get": {"summary": "What is being served", "responses": {"200": health}}},
            "/metrics": {
                "get": {"summary": "For Prometheus", "responses": {"200": {"description": "Its text format."}}}
            },
        },
        "security": [{"token": []}, {}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")
