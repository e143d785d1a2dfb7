"""Answers a request from the cache or from a server. All retrying of chat requests is done here."""

import asyncio
import math
import random
import time

from msgspec import Struct

from vakra_engine.models import failures
from vakra_engine.models.backends.base import MAX_REPLY_BYTES, Backend, Parts, Response
from vakra_engine.models.cache import CachedReply, ReplyCache
from vakra_engine.models.credentials import Scrubber
from vakra_engine.models.failures import Interrupted, ModelFailure, ModelUnavailable, Oversized, Unreachable
from vakra_engine.models.prices import price_of
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import Completion, Dialect
from vakra_engine.models.protocol.server_errors import classify, summary
from vakra_engine.models.scheduling.attempts import AttemptTimeout, Retries, RetryableFailure
from vakra_engine.models.scheduling.pool import RateLimiter, Server, ServerPool
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import Ending, ModelTurn, Usage

_MAX_BACKING_OFF = 64
_LONGEST_PAUSE_S = 900.0
_FAILURES_BEFORE_GIVING_UP = 25
_CONTEXT_SLACK = 4  # servers differ on whether they count the tokens that start and end a text


class Request(Struct):
    parts: Parts = ()
    key: str = ""  # in the reply cache
    estimated_tokens: int = 0
    budget_s: float = math.inf  # the time that the task has left
    # The dispatcher fills in the rest.
    server: Server | None = None
    may_be_cached: bool = True
    usage: Usage = Usage()
    charge_s: float = 0.0  # the time to take off the task's deadline


class Answer(Struct, frozen=True):
    completion: Completion
    raw: str
    latency_s: float
    cached: bool = False


class Dispatcher:
    def __init__(
        self, settings: ModelSettings, backend: Backend, dialect: Dialect, scrubber: Scrubber
    ) -> None:
        self.settings = settings
        self.dialect = dialect
        self.pool = ServerPool(settings.urls or ("",), settings.concurrency)
        self.cache: ReplyCache | None = None
        self.context_size: int | None = None
        self.spent = Usage()
        self.backend = backend
        self.scrubber = scrubber
        self._price = price_of(settings)
        self._rate_limiter = RateLimiter(settings.requests_per_minute, settings.tokens_per_minute)
        self._warm_up_lock = asyncio.Lock()
        self._answers = 0
        self._sleeping = 0
        self._failures = 0  # requests in a row that got no answer
        self._fatal: ModelUnavailable | None = None

    async def send(self, request: Request) -> Answer:
        if self.cache and request.may_be_cached:
            if (cached := await self.cache.get(request.key)) and (
                answer := self._from_cache(request, cached)
            ):
                return self._checked_for_overflow(request, answer)
            # After one miss, the conversation's later requests cannot be in the cache either.
            request.may_be_cached = False
        try:
            return self._checked_for_overflow(request, await self._ask_until_answered(request))
        except ModelUnavailable as error:
            if self._fatal is None:
                self._fatal = error
                self.pool.resume_all()
            raise

    async def warm_up(self, server: Server) -> None:
        async with self._warm_up_lock:
            self._check_usable()
            if not server.warm:
                await self.backend.warm_up(server.url)
                server.warm = True

    def _checked_for_overflow(self, request: Request, answer: Answer) -> Answer:
        """Return the answer, unless it was cut because its prompt nearly filled the context."""
        reply, size = answer.completion, self.context_size
        if not (reply.cut and size and reply.output_tokens < reply.input_tokens):
            return answer
        if abs(reply.input_tokens + reply.output_tokens - size) > _CONTEXT_SLACK:
            return answer
        raise ModelFailure(
            "context_overflow",
            f"The prompt took {reply.input_tokens:,} of the context's {size:,} tokens, so the reply was cut.",
            ModelTurn(raw=answer.raw, usage=request.usage, latency_s=answer.latency_s, cached=answer.cached),
        )

    def _check_usable(self) -> None:
        if self._fatal:
            raise ModelUnavailable(self._fatal.problem, self._fatal.next_step, self._fatal.part)

    async def _ask_until_answered(self, request: Request) -> Answer:
        retries = Retries(self.settings.retries, self._answers)
        while True:
            self._check_usable()
            server = await self.pool.acquire(request.server)
            try:
                outcome = await self._attempt(request, server, retries.hangs)
            finally:
                self.pool.release(server)
            if isinstance(outcome, Answer):
                request.server = server
                return outcome
            servers = self.pool.servers
            request.server = servers[(servers.index(server) + 1) % len(servers)]  # try the next one
            delay = retries.delay_after(outcome, self._answers)
            if delay is None or (outcome.kind == "unreachable" and self._never_reached()):
                raise self._give_up(request, outcome, retries.attempts)
            await self._back_off(delay)

    async def _back_off(self, delay: float) -> None:
        self._sleeping += 1
        try:
            await asyncio.sleep(delay * random.uniform(0.5, 1.0))
        finally:
            self._sleeping -= 1

    @property
    def backing_off(self) -> int:
        """How many more conversations to start in place of those that are waiting to retry."""
        return min(self._sleeping, self._answers, _MAX_BACKING_OFF)

    def _never_reached(self) -> bool:
        """Whether no server ever answered. That suggests a wrong address, not a restart."""
        return not self.spent.requests and all(server.failures > 2 for server in self.pool.servers)

    async def _attempt(self, request: Request, server: Server, hangs: int) -> Answer | RetryableFailure:
        timeout = AttemptTimeout(self.pool, server, self.settings, request.budget_s, hangs)
        try:
            await self._wait_until_ready(request, server)
            async with timeout:
                response = await self.backend.chat(server.url, request.parts)
        except TimeoutError:
            return self._timed_out(request, server, timeout)
        except (Unreachable, Interrupted) as error:
            self.pool.failed(server)
            if isinstance(error, Interrupted):
                self._add_usage(request)
                return RetryableFailure("transient", self.scrubber.error(str(error)))
            server.warm = False  # it may come back without the model
            return RetryableFailure("unreachable", self.scrubber.error(str(error)))
        except Oversized:
            self._add_usage(request)
            problem = f"The server's reply went past the limit of {MAX_REPLY_BYTES // 2**20} MiB."
            raise self._failure(request, "server_error", problem) from None
        return self._read_response(request, server, response, timeout)

    async def _wait_until_ready(self, request: Request, server: Server) -> None:
        self._check_usable()
        if not server.warm:
            await self.warm_up(server)
        await self._rate_limiter.wait(request.estimated_tokens)
        while (left := server.paused_until - time.monotonic()) > 0 and not server.failures:
            await asyncio.sleep(min(left, 1.0))
        self._check_usable()

    def _timed_out(self, request: Request, server: Server, timeout: AttemptTimeout) -> RetryableFailure:
        self._add_usage(request)
        detail = f"no reply in {timeout.elapsed_s:.1f} s"
        if server.was_queued(timeout.sent, timeout.ended):
            server.limit.timed_out_in_queue(timeout.sent_wall, timeout.ended_wall)
            return RetryableFailure("hung", detail)
        self.pool.failed(server)
        if timeout.hung:
            return RetryableFailure("hung", detail)
        request.charge_s = timeout.elapsed_s - timeout.queued_s
        raise self._failure(request, "timeout", f"The task ran out of time waiting for the model: {detail}.")

    def _read_response(
        self, request: Request, server: Server, response: Response, timeout: AttemptTimeout
    ) -> Answer | RetryableFailure:
        sent, now = timeout.sent_wall, timeout.ended_wall
        body = self.scrubber.reply(response.body)
        raw = body.decode(errors="replace")
        completion = self._completion(body) if response.status == 200 else None
        self._add_usage(request, completion)
        if completion and completion.message is not None:
            server.replied(timeout.sent, timeout.ended)
            if not timeout.stalled:
                server.limit.succeeded(sent, now, server.active, completion.work_s)
            request.charge_s = min(timeout.elapsed_s, completion.work_s or math.inf)
            self._record_answer(request, CachedReply(200, raw, request.charge_s))
            return Answer(completion, raw, request.charge_s)
        raw = self.scrubber.error(raw)
        kind, detail = classify(response.status, raw), summary(response.status, raw)
        if fatal := failures.fatal_error(self.settings, server.url, kind, detail):
            raise fatal
        if kind == "malformed_call":
            self._record_answer(request, CachedReply(response.status, raw, timeout.elapsed_s))
            raise _unparsed_call(detail, ModelTurn(raw=raw, usage=request.usage, latency_s=timeout.elapsed_s))
        if kind == "context_overflow":
            problem = f"The prompt does not fit the model's context ({detail})."
            raise ModelFailure(kind, problem, ModelTurn(raw=raw, usage=request.usage))
        if kind == "rejected":
            if self._answers:
                self._failures = 0  # the server works, and refuses only this request
            raise self._failure(request, "server_error", f"The server refused the request ({detail}).", raw)
        self._apply_retry_after(server, response.retry_after_s, detail)
        if kind == "busy":
            server.limit.rejected(sent, now, timeout.in_flight, response.retry_after_s or 0.0)
            return RetryableFailure("busy", detail, raw, response.retry_after_s is not None)
        if response.retry_after_s is None:
            self.pool.failed(server)
        return RetryableFailure("empty" if completion else "transient", detail, raw)

    def _apply_retry_after(self, server: Server, seconds: float | None, detail: str) -> None:
        if seconds is None:
            return
        if seconds > _LONGEST_PAUSE_S and len(self.pool.servers) == 1:
            raise ModelUnavailable(
                f"{failures.server_name(self.settings, server.url)} asks for a wait of {seconds / 60:,.0f} "
                f"minutes ({detail}).",
                "Repeat the command then.",
            )
        self.pool.pause(server, min(seconds, _LONGEST_PAUSE_S))

    def _completion(self, body: bytes | str) -> Completion | None:
        try:
            return self.dialect.completion(wire.mapping(wire.decode(body)))
        except ValueError:
            return None

    def _add_usage(self, request: Request, completion: Completion | None = None) -> None:
        completion = completion or Completion(None)
        tokens = completion.input_tokens, completion.output_tokens
        cached = completion.cache_read_tokens, completion.cache_write_tokens
        usage = Usage(*tokens, self._price.cost(*tokens, *cached) if self._price else None, 1)
        request.usage += usage
        self.spent += usage
        if sum(tokens):
            self._rate_limiter.correct(sum(tokens) - request.estimated_tokens)

    def _record_answer(self, request: Request, reply: CachedReply) -> None:
        self._answers += 1
        self._failures = 0
        if self.cache:
            self.cache.put(request.key, reply)

    def _from_cache(self, request: Request, cached: CachedReply) -> Answer | None:
        """Turn a cached reply into an answer, unless it took longer than the task has left."""
        if cached.latency_s > request.budget_s:
            return None
        request.charge_s = cached.latency_s
        completion = self._completion(cached.raw)
        if completion is None or completion.message is None:
            turn = ModelTurn(raw=cached.raw, latency_s=cached.latency_s, cached=True)
            raise _unparsed_call(summary(cached.status, cached.raw), turn)
        request.usage = Usage(completion.input_tokens, completion.output_tokens, 0.0 if self._price else None)
        return Answer(completion, cached.raw, cached.latency_s, cached=True)

    def _give_up(self, request: Request, retryable: RetryableFailure, attempts: int) -> Exception:
        if retryable.kind == "unreachable" and all(server.failures for server in self.pool.servers):
            return failures.unreachable_error(self.settings, retryable.detail)
        problem = f"The server gave no usable reply in {attempts} attempts ({retryable.detail})."
        return self._failure(
            request, "timeout" if retryable.kind == "hung" else "server_error", problem, retryable.raw
        )

    def _failure(self, request: Request, ending: Ending, problem: str, raw: str = "") -> Exception:
        """Build the error that ends this task, or the whole run after too many failures in a row."""
        self._failures += ending == "server_error"
        if self._failures >= _FAILURES_BEFORE_GIVING_UP:
            return ModelUnavailable(
                f"{self._failures} requests in a row to {self.settings.label} failed. {problem}",
                "Check the server, then repeat the command.",
            )
        return ModelFailure(ending, problem, ModelTurn(raw=raw, usage=request.usage) if raw else None)


def _unparsed_call(detail: str, turn: ModelTurn) -> ModelFailure:
    return ModelFailure("malformed_call", f"The server could not parse its model's call ({detail}).", turn)
