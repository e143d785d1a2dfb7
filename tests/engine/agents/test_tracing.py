"""`--phoenix`"""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.fleet import fleet_script, question, write_fleet
from tests.support.model_server import ModelServer
from vakra_engine import RunOptions, RunSettings, VakraError, run
from vakra_engine.runs import tracing


@contextmanager
def collector(status=200, **headers):
    """Its address, and the spans and headers that it is sent."""
    spans, heard = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            spans.extend(
                tracing.ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
            )
            heard.append(self.headers)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/traces", spans, heard
        server.shutdown()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def traced(tmp_path, endpoint, tasks=2, workers=0, **settings):
    settings = RunSettings(suite=write_fleet(tmp_path / "suite", tasks), **settings or {"agent": "oracle"})
    return run(settings, tmp_path / "run", RunOptions(trace_endpoint=endpoint, workers=workers))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_task_has_a_span_around_those_of_its_turns_and_calls(tmp_path, workers):
    with collector() as (address, spans, _), ModelServer(fleet_script(1)) as server:
        traced(tmp_path, address, 1, workers, model=server.settings())
    root, *inner = sorted(spans, key=lambda span: span.start_time_unix_nano)
    assert [attributes(span)["openinference.span.kind"] for span in inner] == ["LLM", "TOOL"] * 3 + ["LLM"]
    assert {(span.trace_id, span.parent_span_id) for span in inner} == {(root.trace_id, root.span_id)}
    assert inner[-1].end_time_unix_nano <= root.end_time_unix_nano
    assert attributes(root)["input.value"] == question(0)
    assert json.loads(attributes(root)["metadata"])["cause"] == "final_response"
    last, sent = attributes(inner[-1]), server.requests[-1]["messages"]
    told = [last[f"llm.input_messages.{at}.message.content"] for at in range(len(sent))]
    assert told == [message["content"] for message in sent] and last["llm.token_count.prompt"] > 0


def test_no_span_of_a_fast_run_is_lost_and_none_goes_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "_BATCH_BYTES", 50_000)
    with collector() as (address, spans, heard), collector() as (other, strayed, _):
        for name in ("OTEL_EXPORTER_OTLP_ENDPOINT", "PHOENIX_COLLECTOR_ENDPOINT", "http_proxy"):
            monkeypatch.setenv(name, other)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-other=vendor")
        monkeypatch.setenv("PHOENIX_API_KEY", "phoenix-key")
        traced(tmp_path, address, 600)
    assert (len({span.span_id for span in spans}), len(spans), strayed) == (2_400, 2_400, [])
    assert (heard[0]["Authorization"], heard[0]["x-other"]) == ("Bearer phoenix-key", None)


def test_a_redirect_is_not_followed_and_the_run_goes_on(tmp_path, caplog):
    with collector() as (other, strayed, _), collector(307, Location=other) as (address, _, _):
        assert traced(tmp_path, address).passed == 2
    assert not strayed and "it answers 307" in caplog.text and "traces of 2 tasks did not" in caplog.text


def test_text_that_is_not_unicode_is_still_traced(tmp_path):
    async def agent(episode):
        await episode.call("\ud800", {"a": "\ud800"})
        raise ValueError("\ud800")

    with collector() as (address, spans, _):
        traced(tmp_path, address, 1, agent=agent)
    assert [span.status.code for span in spans] == [tracing.Status.STATUS_CODE_ERROR] * 2


@pytest.mark.parametrize("address", ["localhost:6006", "http://me:secret@127.0.0.1:1/v1/traces", "http://["])
def test_a_bad_address_is_refused_and_not_quoted(tmp_path, address):
    with pytest.raises(VakraError, match="must be an http") as refused:
        traced(tmp_path, address)
    assert "secret" not in str(refused.value) and not (tmp_path / "run").exists()


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, tracing.__name__)
    monkeypatch.setitem(sys.modules, "opentelemetry.proto.trace.v1.trace_pb2", None)
    with pytest.raises(VakraError, match=r"\.\[phoenix\]"):
        traced(tmp_path, "http://127.0.0.1:1/v1/traces")
