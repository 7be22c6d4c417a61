"""A stand-in for Tempo, with its documented routes, tenants, base64 ids and cut of strings at 2,048 bytes."""

import gzip
import re
from urllib.parse import parse_qsl, urlsplit

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from support.provider import Reply


class Tempo:
    """A handler for `Provider`."""

    def __init__(self, tenant="single-tenant", max_attribute_bytes=2048):
        self.tenant = tenant
        self.max_attribute_bytes = max_attribute_bytes
        self.has_v2 = True
        self.partial = False
        self.spans = []

    def __call__(self, request):
        url = urlsplit(request.path)
        if url.path == "/api/echo":
            return Reply(b"echo")
        if request.headers.get("x-scope-orgid") != self.tenant:
            return Reply(b"no org id", 401)
        if url.path == "/v1/traces":
            zipped = request.headers.get("content-encoding") == "gzip"
            self.take(gzip.decompress(request.body) if zipped else request.body)
            return Reply(b"", headers={"content-type": "application/x-protobuf"})
        if url.path == "/api/search":
            return self.search(dict(parse_qsl(url.query)))
        route, _, trace_id = url.path.rpartition("/")
        spans = [MessageToDict(span) for span in self.spans if span.trace_id.hex() == trace_id]
        batches = [{"scopeSpans": [{"spans": spans[:1] if self.partial else spans}]}]
        if route == "/api/v2/traces" and self.has_v2:
            status = {"status": "PARTIAL"} if self.partial else {}
            return {"trace": {"resourceSpans": batches} if spans else {}, "metrics": {}, **status}
        if route == "/api/traces" and spans:
            return {"batches": batches}
        return Reply(b"404 page not found", 404)

    def take(self, message):
        for batch in TracesData.FromString(message).resource_spans:
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                for value in (item.value for item in span.attributes if item.value.HasField("string_value")):
                    cut = value.string_value.encode()[: self.max_attribute_bytes]
                    value.string_value = cut.decode(errors="ignore")
                self.spans.append(span)

    def search(self, query):
        if int(query["end"]) - int(query["start"]) > 168 * 3600:
            return Reply(b"range specified by start and end exceeds 168h0m0s", 400)
        wanted = re.match(r'\{ span\.(\S+) = "(.*)" \}', query["q"]).groups()
        ids = [
            span.trace_id.hex().lstrip("0")
            for span in reversed(self.spans)
            if wanted in [(item.key, item.value.string_value) for item in span.attributes]
        ]
        return {"traces": [{"traceID": id} for id in ids[: int(query["limit"])]], "metrics": {}}
