"""An external issuer of JWTs, and a small OIDC provider on loopback."""

import base64
import contextlib
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwk, jwt

KEY, OTHER_KEY = jwk.RSAKey.generate_key(2048), jwk.RSAKey.generate_key(2048)
PUBLIC_PEM = KEY.as_pem(private=False).decode()
CLIENT_ID, CLIENT_SECRET = "steppe", "the-client-secret"


def signed(key=KEY, alg="RS256", **claims):
    """A claim of None is left out."""
    claims = {"iss": "ci", "aud": "cluster", "exp": int(time.time()) + 600} | claims
    given = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode({"alg": alg}, given, key, algorithms=[alg])


def unpadded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Provider(ThreadingHTTPServer):
    """Logs anyone in at once. A test may spoil `claims` and `user`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.claims, self.user, self.codes = {}, {}, {}

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        with self:
            yield self
            self.shutdown()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, own = urlsplit(self.path), self.server.url
        if url.path == "/authorize":
            asked, code = dict(parse_qsl(url.query)), secrets.token_hex()
            self.server.codes[code] = asked
            back = urlencode({"code": code, "state": asked["state"]})
            self.answer(302, {}, Location=f"{asked['redirect_uri']}?{back}")
        elif url.path == "/keys":
            self.answer(200, {"keys": [{"kty": "odd"}, KEY.as_dict(private=False)]})
        elif url.path == "/user" and self.headers["Authorization"] == "Bearer access":
            self.answer(200, {"sub": "u1", "groups": ["ops"]} | self.server.user)
        elif url.path == "/.well-known/openid-configuration":
            routes = {"authorization": "authorize", "token": "token", "userinfo": "user"}
            endpoints = {f"{name}_endpoint": f"{own}/{path}" for name, path in routes.items()}
            self.answer(200, {"issuer": own, "jwks_uri": f"{own}/keys", **endpoints})
        else:
            self.answer(404, {})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        asked = self.server.codes.pop(form["code"], {})
        basic = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        challenge = unpadded(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        proof = self.headers["Authorization"], challenge, form["redirect_uri"]
        if proof != (f"Basic {basic}", asked.get("code_challenge"), asked.get("redirect_uri")):
            self.answer(400, {"error": "invalid_grant"})
            return
        claims = {"iss": self.server.url, "aud": CLIENT_ID, "sub": "u1", "nonce": asked["nonce"]}
        token = signed(**claims | self.server.claims)
        self.answer(200, {"id_token": token, "access_token": "access"})

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
