"""Downloads with the real client, from a server on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from lasagne_resnet import ResNetError
from lasagne_resnet.serialization.hub import download_file
from lasagne_resnet.serialization.imagenet import read_imagenet_model

CONTENT = json.dumps({"architecture": "vit_base_patch16_224"}).encode()
# By repository: the status, and the Hub's error code.
ERRORS = {
    "unknown": (404, "RepoNotFound"),
    "private": (401, ""),
    "gated": (403, "GatedRepo"),
    "empty": (404, "EntryNotFound"),
}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        status, error_code = ERRORS.get(self.path.split("/")[2], (200, ""))
        self.send_response(status)
        self.send_header("X-Error-Code", error_code)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha1(CONTENT).hexdigest())
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, endpoint = [], f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_ETAG_TIMEOUT": 10**10,  # as users set it to disable the timeout
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_cached_file_needs_no_request(server):
    assert download_file("owner/model", "config.json").read_bytes() == CONTENT
    server.paths.clear()
    assert download_file("owner/model", "config.json").read_bytes() == CONTENT
    assert not server.paths


def test_weights_of_another_architecture_are_not_downloaded(server):
    with pytest.raises(ResNetError, match="another architecture, vit_base_patch16_224"):
        read_imagenet_model("owner/model")
    assert not any("safetensors" in path for path in server.paths)


@pytest.mark.parametrize(
    "name, message",
    [
        ("unknown", r"neither a file nor a model.*HTTP 404.*check the name"),
        ("private", "hf auth login"),
        ("gated", "is gated"),
        ("empty", "has no config.json"),
        ("a--b", "nor a valid Hugging Face name"),
    ],
)
def test_unavailable_model_is_reported(server, name, message):
    with pytest.raises(ResNetError, match=f"owner/{name} .*{message}"):
        read_imagenet_model(f"owner/{name}")


def test_missing_connection_is_reported(server, monkeypatch):
    server.shutdown()
    server.server_close()
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
    with pytest.raises(
        ResNetError, match=r"not in the cache, and the network connection .* failed"
    ):
        read_imagenet_model("owner/model")


def test_offline_mode_is_reported(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ResNetError, match="not in the cache, and HF_HUB_OFFLINE forbids"):
        read_imagenet_model("owner/model")
