"""Gets one answer for one request: from the cache, or from a server, through the only retry layer."""

import asyncio
import math
import random
import time

from msgspec import Struct

from vakra_engine.models import advice
from vakra_engine.models.backends.base import MAX_REPLY_BYTES, Backend, Parts, Response
from vakra_engine.models.cache import CachedReply, ReplyCache
from vakra_engine.models.credentials import Scrubber
from vakra_engine.models.failures import Interrupted, ModelFailure, ModelUnavailable, Oversized, Unreachable
from vakra_engine.models.prices import price_of
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import Completion, Dialect
from vakra_engine.models.protocol.server_errors import classify, summary
from vakra_engine.models.scheduling.attempt_timeout import AttemptTimeout
from vakra_engine.models.scheduling.pool import Server, ServerPool
from vakra_engine.models.scheduling.rate_limits import RateLimiter
from vakra_engine.models.scheduling.retries import Retries, RetryableFailure
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import Ending, ModelTurn, Usage

_MAX_BACKING_OFF = 64
_LONGEST_PAUSE_S = 900.0
_FAILURES_BEFORE_GIVING_UP = 25
_CONTEXT_SLACK = 4  # servers differ on whether they count the tokens that start and end a text


class Request(Struct):
    parts: Parts = ()
    key: str = ""
    estimated_tokens: int = 0
    budget_s: float = math.inf
    # The dispatcher fills in the rest.
    server: Server | None = None
    may_be_cached: bool = True
    usage: Usage = Usage()
    charge_s: float = 0.0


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
        self._backend = backend
        self._scrubber = scrubber
        self._price = price_of(settings)
        self._pacer = RateLimiter(settings.requests_per_minute, settings.tokens_per_minute)
        self._openings: dict[int, bytes] = {}
        self._warming = asyncio.Lock()
        self._answers = 0
        self._sleeping = 0
        self._failures = 0  # requests in a row that got no answer
        self._fatal: ModelUnavailable | None = None

    def opening(self, trial: int) -> bytes:
        """The start of every request in a trial."""
        if trial not in self._openings:
            self._openings[trial] = wire.encode(self.dialect.options(trial))[:-1]
        return self._openings[trial]

    async def send(self, request: Request) -> Answer:
        if self.cache and request.may_be_cached:
            if (cached := await self.cache.get(request.key)) and (answer := self._replay(request, cached)):
                return self._with_room(request, answer)
            # What follows a new reply is new too, so the conversation need not look again.
            request.may_be_cached = False
        try:
            return self._with_room(request, await self._ask_until_answered(request))
        except ModelUnavailable as error:
            if self._fatal is None:
                self._fatal = error
                self.pool.resume_all()
            raise

    async def warm_up(self, server: Server) -> None:
        async with self._warming:
            self._check_usable()
            if not server.warm:
                await self._backend.warm_up(server.url)
                server.warm = True

    def _with_room(self, request: Request, answer: Answer) -> Answer:
        """A reply that was cut short because its prompt left it little room is not the model's fault."""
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
            request.server = self._after(server)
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
        """Requests between attempts, whose place others can take as long as the server answers some."""
        return min(self._sleeping, self._answers, _MAX_BACKING_OFF)

    def _never_reached(self) -> bool:
        """A server that has answered may be restarting. One that never has is at another address."""
        return not self.spent.requests and all(server.failures > 2 for server in self.pool.servers)

    def _after(self, server: Server) -> Server:
        servers = self.pool.servers
        return servers[(servers.index(server) + 1) % len(servers)]

    async def _attempt(self, request: Request, server: Server, hangs: int) -> Answer | RetryableFailure:
        allowance = AttemptTimeout(self.pool, server, self.settings, request.budget_s, hangs)
        try:
            await self._wait_until_ready(request, server)
            async with allowance:
                response = await self._backend.chat(server.url, request.parts)
        except TimeoutError:
            return self._timed_out(request, server, allowance)
        except (Unreachable, Interrupted) as error:
            self.pool.failed(server)
            if isinstance(error, Interrupted):
                self._count(request, Completion(None))
                return RetryableFailure("transient", self._scrubber.error(str(error)))
            server.warm = False  # it may come back without the model
            return RetryableFailure("unreachable", self._scrubber.error(str(error)))
        except Oversized:
            self._count(request, Completion(None))
            problem = f"The server's reply went past the limit of {MAX_REPLY_BYTES // 2**20} MiB."
            raise self._failure(request, "server_error", problem) from None
        return self._judge(request, server, response, allowance)

    async def _wait_until_ready(self, request: Request, server: Server) -> None:
        self._check_usable()
        if not server.warm:
            await self.warm_up(server)
        await self._pacer.wait(request.estimated_tokens)
        while (left := server.paused_until - time.monotonic()) > 0 and not server.failures:
            await asyncio.sleep(min(left, 1.0))
        self._check_usable()

    def _timed_out(self, request: Request, server: Server, allowance: AttemptTimeout) -> RetryableFailure:
        sent, now = allowance.sent, time.monotonic()
        self._count(request, Completion(None))
        words = f"no reply in {now - sent:.1f} s"
        if server.kept_waiting(sent, now):
            server.limit.timed_out_in_queue(sent, now)
            return RetryableFailure("hung", words)
        self.pool.failed(server)
        if allowance.hung:
            return RetryableFailure("hung", words)
        request.charge_s = now - sent - allowance.queued_s
        raise self._failure(request, "timeout", f"The task ran out of time waiting for the model: {words}.")

    def _judge(
        self, request: Request, server: Server, response: Response, allowance: AttemptTimeout
    ) -> Answer | RetryableFailure:
        sent, now = allowance.sent, time.monotonic()
        body = self._scrubber.reply(response.body)
        raw = body.decode(errors="replace")
        completion = self._completion(body) if response.status == 200 else None
        self._count(request, completion or Completion(None))
        if completion and completion.message is not None:
            server.replied(sent, now, completion.work_s)
            request.charge_s = min(now - sent, completion.work_s or math.inf)
            self._keep(request, CachedReply(200, raw, request.charge_s))
            return Answer(completion, raw, request.charge_s)
        raw = self._scrubber.error(raw)
        kind, words = classify(response.status, raw), summary(response.status, raw)
        if fatal := advice.fatal_refusal(self.settings, server.url, kind, words):
            raise fatal
        if kind == "malformed_call":
            self._keep(request, CachedReply(response.status, raw, now - sent))
            raise _unparsed_call(words, ModelTurn(raw=raw, usage=request.usage, latency_s=now - sent))
        if kind == "context_overflow":
            problem = f"The prompt does not fit the model's context ({words})."
            raise ModelFailure(kind, problem, ModelTurn(raw=raw, usage=request.usage))
        if kind == "rejected":
            if self._answers:
                self._failures = 0  # the server works, and it is this request that it does not like
            raise self._failure(request, "server_error", f"The server refused the request ({words}).", raw)
        self._honour_pause(server, response.retry_after_s, words)
        if kind == "busy":
            server.limit.rejected(sent, now, allowance.in_flight, response.retry_after_s or 0.0)
            return RetryableFailure("busy", words, raw, response.retry_after_s is not None)
        if response.retry_after_s is None:
            self.pool.failed(server)
        return RetryableFailure("empty" if completion else "transient", words, raw)

    def _honour_pause(self, server: Server, seconds: float | None, words: str) -> None:
        if seconds is None:
            return
        if seconds > _LONGEST_PAUSE_S and len(self.pool.servers) == 1:
            raise ModelUnavailable(
                f"{advice.server_name(self.settings, server.url)} asks for a wait of {seconds / 60:,.0f} "
                f"minutes ({words}).",
                "Repeat the command then.",
            )
        self.pool.pause(server, min(seconds, _LONGEST_PAUSE_S))

    def _completion(self, body: bytes | str) -> Completion | None:
        try:
            return self.dialect.completion(wire.mapping(wire.decode(body)))
        except ValueError:
            return None

    def _count(self, request: Request, completion: Completion) -> None:
        tokens = completion.input_tokens, completion.output_tokens
        cached = completion.cache_read_tokens, completion.cache_write_tokens
        usage = Usage(*tokens, self._price.cost(*tokens, *cached) if self._price else None, 1)
        request.usage += usage
        self.spent += usage
        if sum(tokens):
            self._pacer.correct(sum(tokens) - request.estimated_tokens)

    def _keep(self, request: Request, reply: CachedReply) -> None:
        self._answers += 1
        self._failures = 0
        if self.cache:
            self.cache.put(request.key, reply)

    def _replay(self, request: Request, cached: CachedReply) -> Answer | None:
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
            return advice.unreachable(self.settings, retryable.words)
        problem = f"The server gave no usable reply in {attempts} attempts ({retryable.words})."
        return self._failure(
            request, "timeout" if retryable.kind == "hung" else "server_error", problem, retryable.raw
        )

    def _failure(self, request: Request, ending: Ending, problem: str, raw: str = "") -> Exception:
        """A failure of one task, or of the run once nothing has worked for too long."""
        self._failures += ending == "server_error"
        if self._failures >= _FAILURES_BEFORE_GIVING_UP:
            return ModelUnavailable(
                f"{self._failures} requests in a row to {self.settings.label} failed. {problem}",
                "Check the server, then repeat the command.",
            )
        return ModelFailure(ending, problem, ModelTurn(raw=raw, usage=request.usage) if raw else None)


def _unparsed_call(words: str, turn: ModelTurn) -> ModelFailure:
    return ModelFailure("malformed_call", f"The server could not parse its model's call ({words}).", turn)
