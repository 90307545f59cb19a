"""An OTLP receiver on OpenTelemetry's own protobuf types. It prints each log record as JSON.

Usage: collector.py http|grpc ADDRESS PORT [FOLDER with server.crt and server.key]
"""

import gzip
import json
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as messages
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc as service


def plain(attributes):
    return {
        it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes
    }


def take(request, authorization):
    response = messages.ExportLogsServiceResponse()
    for logs in request.resource_logs:
        for record in (it for scope in logs.scope_logs for it in scope.log_records):
            if "/reject" in record.body.string_value:
                response.partial_success.rejected_log_records += 1
                continue
            line = {
                "attributes": plain(record.attributes),
                "authorization": authorization,
                "body": record.body.string_value,
                "name": record.event_name,
                "resource": plain(logs.resource.attributes),
                "severity": record.severity_number,
                "time": record.time_unix_nano,
            }
            print(json.dumps(line), flush=True)
    return response


class Http(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        assert self.path == "/v1/logs"
        assert self.headers["Content-Type"] == "application/x-protobuf"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        request = messages.ExportLogsServiceRequest.FromString(body)
        answer = take(request, self.headers["Authorization"]).SerializeToString()
        self.send_response(200)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


class Grpc(service.LogsServiceServicer):
    def Export(self, request, context):
        return take(request, dict(context.invocation_metadata()).get("authorization"))


def main(protocol, address, port, folder=None):
    chain, key = (Path(folder or "", name) for name in ("server.crt", "server.key"))
    if protocol == "grpc":
        server = grpc.server(ThreadPoolExecutor(1))
        service.add_LogsServiceServicer_to_server(Grpc(), server)
        # The client must show a certificate from the system's CA.
        roots = Path("/etc/ssl/certs/ca-certificates.crt").read_bytes()
        pair = (key.read_bytes(), chain.read_bytes())
        server.add_secure_port(
            f"{address}:{port}", grpc.ssl_server_credentials([pair], roots, True)
        )
        server.start()
        serve = server.wait_for_termination
    else:
        server = ThreadingHTTPServer((address, int(port)), Http)
        if folder:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(chain, key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        serve = server.serve_forever
    print("listening", file=sys.stderr, flush=True)
    serve()


main(*sys.argv[1:])
