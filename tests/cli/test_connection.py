"""What goes on the wire, as seen by a small server of the test's own."""

import contextlib
import datetime
import json
import socketserver
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

NAME = "server.global.nomad"


class Recorder(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["X-Nomad-Token"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"[]")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def recording(context=None):
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", server.seen
        finally:
            server.shutdown()


@pytest.fixture
def pem(tmp_path):
    """A key and its self-signed certificate, in one file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={NAME}"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    form = serialization.Encoding.PEM
    secret = key.private_bytes(
        form, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "own.pem").write_bytes(secret + certificate.public_bytes(form))
    return tmp_path / "own.pem"


def test_variables_apply_and_flags_win(steppe, monkeypatch):
    with recording() as (host, seen):
        settings = {"ADDR": f"http://{host}/", "TOKEN": "t", "NAMESPACE": "a&b", "REGION": "eu"}
        for name, value in settings.items():
            monkeypatch.setenv(f"NOMAD_{name}", value)
        steppe("job", "status", "-json")
        steppe("job", "status", "-json", "-token=u", "-region", "us")
        assert "token" in steppe("job", "status", "-token=a\r\nB: c", code=1).err
    assert seen == [
        ("/v1/jobs?namespace=a%26b&region=eu", "t"),
        ("/v1/jobs?namespace=a%26b&region=us", "u"),
    ]


def test_mutual_tls(steppe, pem):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    context.load_cert_chain(pem)
    context.verify_mode = ssl.CERT_REQUIRED
    with recording(context) as (host, seen):
        argv = ("job", "status", "-json", f"-address=https://{host}", f"-client-cert={pem}")
        assert "certificate verify failed" in steppe(*argv, code=1).err
        assert "not valid for" in steppe(*argv, f"-ca-cert={pem}", code=1).err
        assert not seen
        steppe(*argv, f"-ca-cert={pem}", f"-tls-server-name={NAME}")
        steppe(*argv, "-tls-skip-verify")
    assert len(seen) == 2


@contextlib.contextmanager
def answering(converse):
    """`converse(connection, head)` deals with each connection once its request has come."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            converse(self.request, read_head(self.request))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head.decode().splitlines()


OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 2\r\n\r\n[]"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n[\r\n1\r\n]\r\n"
ANSWERS = {  # what is sent: the exit code, and words of the output
    "sized": (SIZED, 0, "[]"),
    "chunked": (CHUNKED + b"0\r\n\r\n", 0, "[]"),
    "ended by hanging up": (OK + b"\r\n[]", 0, "[]"),
    "after a hint": (b"HTTP/1.1 103 Early Hints\r\n\r\n" + SIZED, 0, "[]"),
    "too short": (SIZED[:-1], 1, "stopped answering"),
    "no last chunk": (CHUNKED, 1, "stopped answering"),
    "nothing": (b"", 1, "hung up without an answer"),
    "another protocol": (b"SSH-2.0-OpenSSH\r\n", 1, "not HTTP"),
    "a bare refusal": (b"HTTP/1.1 502 Bad Gateway\r\n\r\n", 1, "Bad Gateway (HTTP 502)"),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_an_answer_is_taken_only_whole(steppe, case):
    answer, code, words = ANSWERS[case]
    with answering(lambda connection, _: connection.sendall(answer)) as host:
        done = steppe("operator", "api", f"-address=http://{host}", "-X=GET", "/v1/jobs", code=code)
    assert words in (done.err if code else done.out)


def test_a_denial_says_if_no_token_was_sent(steppe):
    denial = b"HTTP/1.1 403 Forbidden\r\n\r\nPermission denied"
    with answering(lambda connection, _: connection.sendall(denial)) as host:
        argv = "node", "status", f"-address=http://{host}"
        assert "Permission denied: no token was sent (HTTP 403)" in steppe(*argv, code=1).err
        assert "Permission denied (HTTP 403)" in steppe(*argv, "-token=t", code=1).err


@pytest.fixture
def use_proxy(monkeypatch):
    def use(host):
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:p%40ss@{host}")

    return use


def test_a_proxy_is_asked_for_the_whole_url(steppe, use_proxy):
    heads = []
    with answering(lambda connection, head: heads.append(head) or connection.sendall(SIZED)) as at:
        use_proxy(at)
        steppe("job", "status", "-json", "-address=http://agent.invalid:4646")
    (head,) = heads
    assert head[:2] == [
        "GET http://agent.invalid:4646/v1/jobs HTTP/1.1",
        "Host: agent.invalid:4646",
    ]
    assert "Proxy-Authorization: Basic bWU6cEBzcw==" in head


def test_tls_passes_through_a_proxy_which_sees_no_token(steppe, use_proxy, pem):
    context, heads = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    context.load_cert_chain(pem)

    def tunnel(connection, head):
        heads.append(head)
        connection.sendall(OK + b"\r\n")
        with context.wrap_socket(connection, server_side=True) as inner:
            heads.append(read_head(inner))
            inner.sendall(SIZED)

    argv = "job", "status", "-json", f"-address=https://{NAME}", f"-ca-cert={pem}", "-token=t"
    with answering(tunnel) as host:
        use_proxy(host)
        steppe(*argv)
    outer, inner = heads
    assert (outer[0], inner[0]) == (f"CONNECT {NAME}:443 HTTP/1.1", "GET /v1/jobs HTTP/1.1")
    assert ["X-Nomad-Token: t" in each for each in heads] == [False, True]
    assert ["Proxy-Authorization" in str(each) for each in heads] == [True, False]

    with answering(lambda connection, _: connection.sendall(b"HTTP/1.1 407 No\r\n\r\n")) as host:
        use_proxy(host)
        assert "the proxy answered 407 No" in steppe(*argv, code=1).err


def test_a_proxy_of_another_kind_is_not_sent_its_password_in_the_clear(steppe, monkeypatch):
    heads = []
    with answering(lambda _, head: heads.append(head)) as host:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"https://me:hunter2@{host}")
        said = steppe("job", "status", "-address=http://agent.invalid", code=1).err
    assert not heads and "https://" in said and "hunter2" not in said


def test_a_password_in_the_address_is_sent_and_never_shown(steppe):
    heads = []
    with answering(lambda connection, head: heads.append(head) or connection.sendall(SIZED)) as at:
        steppe("job", "status", f"-address=http://me:p%40ss@{at}")
    assert {f"Host: {at}", "Authorization: Basic bWU6cEBzcw=="} <= set(heads[0])
    with answering(lambda *_: None) as at:
        said = steppe("job", "status", f"-address=http://me:p%40ss@{at}", code=1).err
    assert f"an agent at http://{at}:" in said


def test_a_raw_query_is_held_for_as_long_as_it_asks(steppe, monkeypatch):
    monkeypatch.setattr("steppe.cli.http.client.WAIT_SECONDS", 0.005)
    with answering(lambda connection, _: time.sleep(0.1) or connection.sendall(SIZED)) as host:
        steppe("operator", "api", f"-address=http://{host}", "/v1/jobs?index=9&wait=5m")


def test_a_watch_is_not_held_for_longer_than_the_client_waits(steppe):
    heads = []

    def converse(connection, head):
        heads.append(head[0])
        body = json.dumps({"ID": "d" * 36}).encode()
        connection.sendall(OK + b"\r\n" + body if len(heads) == 1 else b"HTTP/1.1 403 No\r\n\r\n")

    with answering(converse) as host:
        argv = "deployment", "status", "-monitor", "-wait=5m", "d" * 36
        steppe(*argv, f"-address=http://{host}", code=1)
    assert "wait=30000000000ns" in heads[1]


def test_an_import_says_that_an_answer_was_cut_short(steppe):
    with answering(lambda connection, _: connection.sendall(SIZED[:-1])) as host:
        done = steppe("import", f"-from=http://{host}/nomad", f"-address=http://{host}", code=1)
    assert "its answer was cut short" in done.err
