"""Cameras on loopback: an HTTP one of our own, and mediamtx fed by ffmpeg."""

import base64
import hashlib
import json
import shutil
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import parse_http_list, parse_keqv_list

import numpy as np
import pytest
from receivers import free_port, until

from llmcam.vision.demo import demo_image
from llmcam.vision.detection.detectors import Detector
from llmcam.vision.drawing import jpeg

PASSWORD = "p@ss#w%rd"
EMPTY = demo_image(0)
VISITED = EMPTY.copy()
VISITED[150:450, 400:520] = 255, 0, 255


class Magenta(Detector):
    """Calls whatever is magenta a person."""

    def __init__(self):
        super().__init__("magenta", ["person"])

    def find(self, image, size):
        rows, columns = np.nonzero((image[..., 0] > 220) & (image[..., 1] < 40) & (image[..., 2] > 220))
        height, width = image.shape[:2]
        if len(rows) < 100:
            return []
        return [(0, (columns.min() / width, rows.min() / height, columns.max() / width, rows.max() / height), 0.9)]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def ffmpeg(*arguments):
    subprocess.run([program("ffmpeg"), "-nostdin", "-v", "error", *map(str, arguments)], check=True, timeout=60)


def make_certificate(path, name="IPC", *more):
    """A self-signed certificate as a camera makes it, which does not name its address. Its key lies beside it."""
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", path.with_suffix(".key")
    command = [program("openssl"), "req", "-x509", *key, "-subj", f"/CN={name}", "-out", path, *more]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    return path


def md5(*parts):
    return hashlib.md5(":".join(parts).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def allowed(self):
        kind, _, given = self.headers.get("Authorization", "").partition(" ")
        self.server.logins.add(kind)
        if kind == self.server.login == "Digest":
            got = parse_keqv_list(parse_http_list(given))
            secret, request = md5("admin", "camera", PASSWORD), md5("GET", got["uri"])
            return got["response"] == md5(secret, "once", got["nc"], got["cnonce"], "auth", request)
        if kind == self.server.login == "Basic":
            return base64.b64decode(given).decode() == f"admin:{PASSWORD}"
        return not self.server.login

    def send(self, status, kind, body=b"", headers=()):
        self.send_response(status)
        for header in [("Content-Type", kind), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        camera = self.server
        with suppress(OSError):
            if not self.allowed():
                challenge = f'{camera.login} realm="camera", nonce="once", qop="auth"'
                self.send(401, "text/html", headers=[("WWW-Authenticate", challenge)])
            elif self.path in camera.routes:
                camera.routes[self.path](self)
            elif self.path in ("/snapshot", "/untyped"):
                camera.flowing.wait(60)
                self.send(200, "image/jpeg" if self.path == "/snapshot" else "text/plain", jpeg(camera.image))
            elif self.path == "/mjpeg":
                self.send(200, "multipart/x-mixed-replace; boundary=wrong")
                while not camera.closed.wait(0.1) and camera.flowing.wait(60):
                    self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg(camera.image) + b"\r\n")
            elif self.path == "/":
                self.send(200, "text/html", b"<h1>Welcome</h1>")
            elif camera.folder and (file := camera.folder / self.path[1:]).is_file():
                self.send(200, "application/octet-stream", file.read_bytes())
            else:
                self.send(401 if "password=" in self.path else 404, "text/html")


class HttpCamera(ThreadingHTTPServer):
    """Shows `image` at /snapshot and /mjpeg while it is `flowing`, and serves the files in `folder`.

    `routes` holds further paths, each with a function of the handler. With a `certificate`, it speaks HTTPS."""

    def __init__(self, login=None, folder=None, port=0, certificate=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.routes, self.scheme = {}, "https" if certificate else "http"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.login, self.folder, self.image, self.logins = login, folder, EMPTY, set()
        self.flowing, self.closed = threading.Event(), threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, path, password=PASSWORD):
        return f"{self.scheme}://admin:{password}@127.0.0.1:{self.server_port}/{path}"

    def __exit__(self, *exception):
        self.closed.set()
        self.flowing.set()
        self.shutdown()
        self.server_close()


class RtspCamera:
    """mediamtx, with RTSP over TCP on loopback and nothing else, and an ffmpeg that feeds it."""

    def __init__(self, folder, certificate=None):
        self.programs, self.port, self.processes = (program("mediamtx"), program("ffmpeg")), free_port(), []
        self.settings = folder / "mediamtx.yml"
        off = dict.fromkeys(["api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"], False)
        users = [
            {"user": "feeder", "pass": "feeder", "permissions": [{"action": "publish"}]},
            {"user": "admin", "pass": f"sha256:{self.hashed()}", "permissions": [{"action": "read"}]},
        ]
        own = {"rtspAddress": f"127.0.0.1:{self.port}", "rtspTransports": ["tcp"], "webrtcICEServers2": []}
        self.reached = "rtsp", self.port
        if certificate:
            self.reached = "rtsps", free_port()
            own |= {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{self.reached[1]}"}
            own |= {"rtspServerCert": str(certificate), "rtspServerKey": str(certificate.with_suffix(".key"))}
        self.settings.write_text(json.dumps(off | own | {"authInternalUsers": users, "paths": {"door": {}}}))

    @staticmethod
    def hashed():
        """mediamtx takes a password with `%` in it only as a hash."""
        return base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()

    def url(self, password=PASSWORD):
        return f"{self.reached[0]}://admin:{password}@127.0.0.1:{self.reached[1]}/door"

    def start(self, *source):
        """Start the server, and play what ffmpeg reads with these arguments, as it is."""
        log = self.settings.with_name("mediamtx.log")
        with log.open("w") as output:
            self.processes.append(subprocess.Popen([self.programs[0], self.settings], stdout=output, cwd=log.parent))
        until(lambda: "listener opened" in log.read_text())
        target = f"rtsp://feeder:feeder@127.0.0.1:{self.port}/door"
        feed = ["-re", *source, "-an", "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", target]
        self.processes.append(subprocess.Popen([self.programs[1], "-nostdin", "-v", "quiet", *map(str, feed)]))
        until(lambda: "is publishing" in log.read_text())

    def kill(self):
        while self.processes:
            process = self.processes.pop(0)
            process.kill()
            process.wait(30)
