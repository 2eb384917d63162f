"""Named sets, from a loopback server that serves small stand-ins and misbehaves on request."""

import gzip
import hashlib
import io
import pickle
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from support import idx_bytes

from fts_bench import InputError
from fts_bench.data import named
from fts_bench.data.load import load_dataset

PIXELS = np.random.RandomState(0).randint(0, 256, (40, 3, 32, 32)).astype(np.uint8)
LABELS = np.arange(40) % 10
MNIST = named.NAMED_SETS["mnist"]
IDX = [idx_bytes(a[part]) for part in (slice(30), slice(30, 40)) for a in (PIXELS[:, 0], LABELS)]


def md5(content):
    return hashlib.md5(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, manner, name = self.path.split("/")
        self.server.asked.append(self.path)
        if manner == "refuses":
            return self.send_error(403)
        content = b"<html>Sign in</html>" if manner == "page" else self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content[:20] if manner in ("truncates", "stalls") else content)
        if manner == "stalls":
            self.server.over.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("fts_bench.data.download.TIMEOUT_SECONDS", 2)
    monkeypatch.setitem(named.NAMED_SETS, "mnist", replace(MNIST, unpacked_sums=[*map(md5, IDX)]))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = dict(zip(MNIST.files, map(gzip.compress, IDX), strict=True))
        server.asked, server.over = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.over.set()
        server.shutdown()


def test_the_text_is_kept_only_with_its_checksum(server, tmp_path, monkeypatch):
    text, known = b"To be, or not to be. " * 100, named.NAMED_SETS["shakespeare"]
    server.files["input.txt"], mirror = text, f"{server.url}/good"
    with pytest.raises(InputError, match="other contents"):
        load_dataset("shakespeare", tmp_path, mirror=mirror)
    stand_in = replace(known, unpacked_sums=[hashlib.sha256(text).hexdigest()], mirror=mirror)
    monkeypatch.setitem(named.NAMED_SETS, "shakespeare", stand_in)
    fetched, kept = (load_dataset("shakespeare", tmp_path, offline) for offline in (False, True))
    assert (fetched.task, fetched.classes, fetched.fingerprint) == ("text", 10, kept.fingerprint)


def test_each_bad_mirror_is_tried_once(server, tmp_path, monkeypatch):
    manners = ["refuses", "stalls", "truncates", "page", "good"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirrors = [f"http://127.0.0.1:{closed.getsockname()[1]}/"]
        mirrors += [f"{server.url}/{manner}/" for manner in manners]
        monkeypatch.setattr(MNIST.torchvision, "mirrors", mirrors)
        assert len(load_dataset("mnist", tmp_path).train) == 30
    assert [path.split("/")[1] for path in server.asked] == manners + ["good"] * 3


@pytest.mark.parametrize("manner", ["refuses", "stalls", "truncates", "page"])
def test_a_bad_download_is_not_kept(server, tmp_path, manner):
    with pytest.raises(InputError, match=r"download failed.*Put train-images"):
        load_dataset("mnist", tmp_path, mirror=f"{server.url}/{manner}")
    assert not list(tmp_path.rglob("*.gz"))


def test_two_commands_download_once(server, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        sets = pool.map(lambda _: load_dataset(None, tmp_path, mirror=f"{server.url}/good"), "ab")
        assert len({data.fingerprint for data in sets}) == 1
    assert len(server.asked) == 4


@pytest.mark.parametrize("folder", ["", "mnist", "MNIST/raw"])
def test_files_on_disk_are_found_by_their_contents(server, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    for name, content in zip(MNIST.files, IDX, strict=True):
        (tmp_path / folder / name.removesuffix(".gz")).write_bytes(content)
    assert load_dataset("MNIST", tmp_path, offline=True).name == "mnist"


def svhn(source, patch):
    from scipy.io import savemat

    files, listed = {}, {}
    for split, part in (("train", slice(30)), ("test", slice(30, 40))):
        content, name = io.BytesIO(), f"{split}_32x32.mat"
        labels = np.where(LABELS == 0, 10, LABELS)[part, None]
        savemat(content, {"X": PIXELS[part].transpose(2, 3, 1, 0), "y": labels})
        files[name] = content.getvalue()
        listed[split] = ["", name, md5(files[name])]
    patch.setattr(source, "split_list", listed)
    return files


def cifar(source, patch):
    members = {
        name: pickle.dumps(
            {"data": PIXELS[part].reshape(-1, 3072), "labels": LABELS[part].tolist()}
        )
        for name, part in (("data_batch_1", slice(30)), ("test_batch", slice(30, 40)))
    } | {"batches.meta": pickle.dumps({"label_names": list("0123456789")})}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, member in members.items():
            entry = tarfile.TarInfo(f"{source.base_folder}/{name}")
            entry.size = len(member)
            archive.addfile(entry, io.BytesIO(member))
    for attribute, name in (("train_list", "data_batch_1"), ("test_list", "test_batch")):
        patch.setattr(source, attribute, [[name, md5(members[name])]])
    patch.setitem(source.meta, "md5", md5(members["batches.meta"]))
    patch.setattr(source, "tgz_md5", md5(content.getvalue()))
    return {source.filename: content.getvalue()}


def kmnist(source, patch):
    files = dict(zip(MNIST.files, map(gzip.compress, IDX), strict=True))
    patch.setattr(source, "resources", [(name, md5(content)) for name, content in files.items()])
    return files


@pytest.mark.parametrize(
    ("name", "publish", "channels"),
    [("svhn", svhn, 3), ("cifar-10", cifar, 3), ("kmnist", kmnist, 1)],
)
def test_the_other_named_sets_decode(server, tmp_path, monkeypatch, name, publish, channels):
    server.files = publish(named.NAMED_SETS[name].torchvision, monkeypatch)
    data = load_dataset(name, tmp_path, mirror=f"{server.url}/good")
    pixels = PIXELS[:, :channels]
    same = load_dataset(((pixels[:30], LABELS[:30]), (pixels[30:], LABELS[30:])))
    assert (data.name, data.shape, data.fingerprint) == (name, (channels, 32, 32), same.fingerprint)
