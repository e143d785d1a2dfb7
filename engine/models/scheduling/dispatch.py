"""Answers a request from the cache or from a server. All retrying of chat requests is done here."""

import asyncio
import copy
import math
import random
import time
from typing import Any

from msgspec import Struct, structs

from vakra_engine.models import failures
from vakra_engine.models.backends.base import LOAD_TIMEOUT_S, MAX_REPLY_BYTES, Backend, Parts, Response
from vakra_engine.models.cache import CachedReply, ReplyCache
from vakra_engine.models.context import gpu_spill
from vakra_engine.models.credentials import Scrubber
from vakra_engine.models.failures import (
    Interrupted,
    ModelFailure,
    ModelUnavailable,
    ModelWarnings,
    Oversized,
    Unreachable,
)
from vakra_engine.models.prices import price_of
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import LOAD_THRESHOLD_S, Completion, Dialect
from vakra_engine.models.protocol.responses_api import OUTPUT_ITEMS
from vakra_engine.models.protocol.server_errors import ServerErrorKind, classify, summary
from vakra_engine.models.scheduling.attempts import AttemptTimeout, Retries, RetryableFailure
from vakra_engine.models.scheduling.lanes import Lanes
from vakra_engine.models.scheduling.pool import RateLimiter, Server, ServerPool
from vakra_engine.models.scheduling.refusals import RefusalHandler
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import Ending, ModelInfo, ModelTurn, Usage

_MAX_BACKING_OFF = 64
_LONGEST_PAUSE_S = 900.0
_FAILURES_BEFORE_GIVING_UP = 25
_REFUSALS_BEFORE_GIVING_UP = 3  # of a kind of request that the server has never answered
_CONTEXT_SLACK = 4  # servers differ on whether they count the tokens that start and end a text
_OLLAMA_DEFAULT_CONTEXT = 4_096
_ESTIMATE_MARGIN = 1.4  # an estimate of a prompt's tokens is hardly ever too high by more
LOADING_POLL_S = 0.5


class Request(Struct):
    options: dict[str, Any] = {}
    parts: Parts = ()  # the options, tools and messages, encoded
    is_follow_up: bool = False  # its history holds a reply of the model's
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
        self,
        settings: ModelSettings,
        backend: Backend,
        dialect: Dialect,
        scrubber: Scrubber,
        warnings: ModelWarnings,
    ) -> None:
        self.settings = settings
        self.dialect = dialect
        self.pool = ServerPool(settings.urls or ("",), settings.concurrency)
        self.lanes = Lanes(self.pool, settings.concurrency)
        self.cache: ReplyCache | None = None
        self.info = ModelInfo()
        self.spent = Usage()
        self.backend = backend
        self.scrubber = scrubber
        self.warnings = warnings
        self.price = price_of(settings)
        self._refusals = RefusalHandler(settings, backend, dialect, warnings)
        self._rate_limiter = RateLimiter(settings.requests_per_minute, settings.tokens_per_minute)
        self._warm_up_lock = asyncio.Lock()
        self._load_s = 0.0  # not yet counted in any request's usage
        self._answers = 0
        self._sleeping = 0
        self._failures = 0  # requests in a row that got no answer
        self._failed_follow_ups = 0  # likewise, whatever became of first requests meanwhile
        self._takes_follow_ups = False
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
                self._fatal = self.warnings.reword(error)
                self.pool.resume_all()
            raise

    async def warm_up(self, server: Server) -> None:
        async with self._warm_up_lock:
            self._check_usable()
            if not server.warm:
                seconds = await self.backend.warm_up(server.url)
                self.loaded_in(seconds)
                server.warm = True
                await self._describe_loaded(server)

    def loaded_in(self, seconds: float) -> None:
        """Note the time that the model took to load. The next request's usage carries it."""
        self._load_s += seconds if seconds >= LOAD_THRESHOLD_S else 0.0

    async def _describe_loaded(self, server: Server) -> None:
        loaded = await self.backend.describe_loaded(server.url)
        if self.backend.context and not self.backend.is_relayed:
            # Ollama's list may be behind, or show the size that another client has just asked for.
            loaded = structs.replace(loaded, context_size=self._context_of(self.backend.context.tokens))
        known = {name: value for name, value in structs.asdict(loaded).items() if value is not None}
        self.info = structs.replace(self.info, **known)
        if warning := gpu_spill(self.info):
            self.warnings.add("spill", warning)

    def _context_of(self, asked: int | None) -> int | None:
        """Return the context that a request gets where it asks for this size."""
        if (context := self.backend.context) is None or self.backend.is_relayed:
            return self.info.context_size
        return min(filter(None, (asked, context.trained)), default=None)

    def _checked_for_overflow(self, request: Request, answer: Answer) -> Answer:
        """Return the answer, unless it was cut because its prompt nearly filled the context."""
        # Ollama's context has grown as far as it can before a reply that fills it comes here.
        reply, size = answer.completion, self._context_of(self.settings.context_size)
        used = reply.input_tokens + reply.output_tokens
        if reply.finish != "context_full" and not (
            _fills(reply, size) and reply.output_tokens < reply.input_tokens
        ):
            return answer
        raise ModelFailure(
            "context_overflow",
            f"The prompt took {reply.input_tokens:,} of the context's {size or used:,} tokens, "
            "so the reply was cut.",
            ModelTurn(raw=answer.raw, usage=request.usage, latency_s=answer.latency_s, cached=answer.cached),
        )

    def _check_usable(self) -> None:
        if self._fatal:
            raise copy.copy(self._fatal)

    async def _ask_until_answered(self, request: Request) -> Answer:
        retries = Retries(self.settings.retries, self._answers)
        while True:
            self._check_usable()
            with self.lanes.asking() as own_server:
                server = await self.pool.acquire(request.server or own_server)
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
            form = self._refusals.changes
            asked = self.backend.context.tokens if self.backend.context else 0
            parts = self._refusals.in_accepted_form(request.options, request.parts)
            async with timeout:
                response = await self.backend.chat(server.url, parts)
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
        body = self.scrubber.reply(response.body)
        raw = body.decode(errors="replace")
        completion = self._completion(body) if response.status == 200 else None
        self._add_usage(request, completion)
        if completion and completion.is_usable:
            if _fills(completion, asked) and self._grow_context(request, asked):
                return RetryableFailure("changed", "the context was full")
            if completion.from_ollama and (self.backend.cuts_prompts or not self.dialect.is_ollama):
                await self._check_for_cut_prompt(request, server, completion)
            return self._accept(request, server, completion, raw, timeout)
        raw = self.scrubber.error(raw)
        if completion and completion.finish == "failed" and '"error":' not in raw:
            return RetryableFailure("empty", f"the reply ended with {completion.reason!r}", raw)
        kind = classify(response.status, raw)
        if kind == "context_overflow" and self._grow_context(request, asked):
            return RetryableFailure("changed", "the context was full")
        is_outdated = form != self._refusals.changes and response.status in (400, 404, 405, 422)
        if is_outdated or await self._refusals.handle(
            server.url, request.options, request.parts, response.status, raw
        ):
            return RetryableFailure("changed", "the request's form was refused")
        return self._read_error(request, server, response, kind, raw, timeout, is_empty=bool(completion))

    def _grow_context(self, request: Request, outgrown: int) -> bool:
        context = self.backend.context
        before = context.tokens if context else 0
        if not (context and context.grow(outgrown, request.estimated_tokens)):
            return False
        if context.tokens > before:
            for server in self.pool.servers:
                server.warm = False
        return True

    async def _check_for_cut_prompt(self, request: Request, server: Server, reply: Completion) -> None:
        """Stop the run if an Ollama that never reports a long prompt has cut this one."""
        if self.backend.cuts_prompts is None:
            self.backend.cuts_prompts = "Use --provider ollama, without /v1: its `/v1` takes no context size."
        if "cut" not in self.warnings.by_topic:
            await self._describe_loaded(server)
            self.warnings.add(
                "cut",
                f"The server at {server.url} is an Ollama that cuts a long prompt without saying so. "
                f"{self.backend.cuts_prompts}",
            )
        size = self.info.context_size or _OLLAMA_DEFAULT_CONTEXT
        # A long message is cut to the context. A long history loses whole messages, and so ends up shorter.
        is_full = abs(reply.input_tokens - size) <= _CONTEXT_SLACK and request.estimated_tokens > size / 2
        if is_full or 0 < reply.input_tokens <= size < request.estimated_tokens / _ESTIMATE_MARGIN:
            raise ModelUnavailable(
                f"Ollama at {server.url} cut a prompt of about {request.estimated_tokens:,} tokens to "
                f"{reply.input_tokens:,}, so the model did not see all of its task.",
                self.backend.cuts_prompts,
            )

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

    def _accept(
        self, request: Request, server: Server, completion: Completion, raw: str, timeout: AttemptTimeout
    ) -> Answer:
        server.replied(timeout.sent, timeout.ended)
        if not timeout.stalled:
            server.limit.succeeded(timeout.sent_wall, timeout.ended_wall, server.active, completion.work_s)
            self.lanes.replied(server, timeout.sent_wall, timeout.ended_wall, completion.work_s)
        request.charge_s = min(timeout.elapsed_s, completion.work_s or math.inf)
        self._record_answer(request, CachedReply(200, raw, request.charge_s))
        return Answer(completion, raw, request.charge_s)

    def _read_error(
        self,
        request: Request,
        server: Server,
        response: Response,
        kind: ServerErrorKind,
        raw: str,
        timeout: AttemptTimeout,
        *,
        is_empty: bool,
    ) -> RetryableFailure:
        detail = summary(response.status, raw)
        if fatal := failures.fatal_error(self.settings, server.url, kind, detail, raw):
            raise fatal
        if kind == "malformed_call":
            self._record_answer(request, CachedReply(response.status, raw, timeout.elapsed_s))
            raise _unparsed_call(detail, ModelTurn(raw=raw, usage=request.usage, latency_s=timeout.elapsed_s))
        if kind == "context_overflow":
            problem = f"The prompt does not fit the model's context ({detail})."
            raise ModelFailure(kind, problem, ModelTurn(raw=raw, usage=request.usage))
        if kind in ("rejected", "rate_quota"):
            raise self._refused(request, kind, detail, raw)
        if kind == "loading":
            return self._wait_for_load(server, detail)
        self._apply_retry_after(server, response.retry_after_s, detail)
        if kind == "busy":
            server.limit.rejected(
                timeout.sent_wall, timeout.ended_wall, timeout.in_flight, response.retry_after_s or 0.0
            )
            return RetryableFailure("busy", detail, raw, response.retry_after_s is not None)
        if response.retry_after_s is None:
            self.pool.failed(server)
        return RetryableFailure("empty" if is_empty else "transient", detail, raw)

    def _refused(self, request: Request, kind: ServerErrorKind, detail: str, raw: str) -> Exception:
        if self._answers:
            self._failures = 0  # the server works, and refuses only this request
        if kind == "rejected":
            problem = f"The server refused the request ({detail})."
            return self._failure(request, "server_error", problem, raw, is_refusal=True)
        problem = f"The request alone is over the account's quota of tokens per minute or day ({detail})."
        if self._failures + 1 >= _REFUSALS_BEFORE_GIVING_UP:
            return ModelUnavailable(
                problem, "Have the quota raised, or lower --top-k-tools or --max-output-tokens."
            )
        return self._failure(request, "server_error", problem, raw)

    def _wait_for_load(self, server: Server, detail: str) -> RetryableFailure:
        now = time.monotonic()
        server.loading_since = server.loading_since or now
        if now - server.loading_since > LOAD_TIMEOUT_S:
            raise failures.not_loaded_error(self.settings, server.url, f"not done in {LOAD_TIMEOUT_S} s")
        server.failures = 0
        self.pool.pause(server, LOADING_POLL_S)
        return RetryableFailure("changed", detail)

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
        cost = completion.cost
        if cost is None and self.price:
            cost = self.price.cost(*tokens, *cached)
        usage = _usage(completion, cost, 1, completion.load_s + self._load_s)
        self._load_s = 0.0
        request.usage += usage
        self.spent += usage
        if sum(tokens):
            self._rate_limiter.correct(sum(tokens) - request.estimated_tokens)

    def _record_answer(self, request: Request, reply: CachedReply) -> None:
        self._answers += 1
        self._failures = 0
        self._refusals.accepted.update(request.options)
        if request.is_follow_up:
            self._failed_follow_ups, self._takes_follow_ups = 0, True
        if self.cache:
            self.cache.put(request.key, reply)

    def _from_cache(self, request: Request, cached: CachedReply) -> Answer | None:
        """Turn a cached reply into an answer, unless it took longer than the task has left."""
        if cached.latency_s > request.budget_s:
            return None
        completion = self._completion(cached.raw)
        if completion and completion.message is not None and not completion.is_usable:
            return None  # an earlier version kept replies that the server had not finished
        request.charge_s = cached.latency_s
        self._takes_follow_ups |= request.is_follow_up
        if completion is None or completion.message is None:
            turn = ModelTurn(raw=cached.raw, latency_s=cached.latency_s, cached=True)
            raise _unparsed_call(summary(cached.status, cached.raw), turn)
        if OUTPUT_ITEMS in completion.message:  # only that API takes this history
            self._refusals.changes += self.backend.use_responses_api()
        request.usage = _usage(completion, 0.0 if self.price or completion.cost is not None else None, 0, 0.0)
        return Answer(completion, cached.raw, cached.latency_s, cached=True)

    def _give_up(self, request: Request, retryable: RetryableFailure, attempts: int) -> Exception:
        if retryable.kind == "unreachable" and all(server.failures for server in self.pool.servers):
            return failures.unreachable_error(self.settings, retryable.detail)
        problem = f"The server gave no usable reply in {attempts} attempts ({retryable.detail})."
        return self._failure(
            request, "timeout" if retryable.kind == "hung" else "server_error", problem, retryable.raw
        )

    def _failure(
        self, request: Request, ending: Ending, problem: str, raw: str = "", *, is_refusal: bool = False
    ) -> Exception:
        """Build the error that ends this task, or the whole run after too many failures in a row."""
        self._failures += ending == "server_error"
        if self._failures >= _FAILURES_BEFORE_GIVING_UP:
            return ModelUnavailable(
                f"{self._failures} requests in a row to {self.settings.label} failed. {problem}",
                "Check the server, then repeat the command.",
            )
        self._failed_follow_ups += ending == "server_error" and request.is_follow_up
        is_untried = is_refusal and request.is_follow_up and not self._takes_follow_ups
        if self._failed_follow_ups >= (
            _REFUSALS_BEFORE_GIVING_UP if is_untried else _FAILURES_BEFORE_GIVING_UP
        ):
            return ModelUnavailable(
                f"{self.settings.label} answers a task's first request, but failed the one with the tools' "
                f"results {self._failed_follow_ups} times in a row. {problem}",
                "Check the server's chat template and its tool support, then repeat the command.",
                "tool calling",
            )
        return ModelFailure(ending, problem, ModelTurn(raw=raw, usage=request.usage) if raw else None)


def _fills(reply: Completion, context_size: int | None) -> bool:
    """Whether a reply was cut because the context was full."""
    used = reply.input_tokens + reply.output_tokens
    return bool(context_size and reply.finish == "cut" and abs(used - context_size) <= _CONTEXT_SLACK)


def _usage(reply: Completion, cost: float | None, requests: int, load_s: float) -> Usage:
    return Usage(
        reply.input_tokens,
        reply.output_tokens,
        cost,
        requests,
        min(reply.cache_read_tokens, reply.input_tokens),
        min(reply.reasoning_tokens, reply.output_tokens),
        reply.prompt_s,
        reply.generation_s,
        load_s,
    )


def _unparsed_call(detail: str, turn: ModelTurn) -> ModelFailure:
    return ModelFailure("malformed_call", f"The server could not parse its model's call ({detail}).", turn)
