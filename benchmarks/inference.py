"""Tokenising, checking, predicting and serving, beside the bare encoder."""

import base64
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import requests
import torch
from PIL import Image, ImageChops

from benchmarks.timing import Row, Watched, interleaved
from raamil.cohort.audit import audit
from raamil.cohort.patients import Patient, Reading
from raamil.devices import one_thread
from raamil.features.cache_filling import Backlog
from raamil.features.encoder import Encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.images.decoding import read_image
from raamil.parallel import in_threads
from raamil.sources.kinds import inspect_file
from raamil.sources.source import Source

_runs = itertools.count()


def _cold(scratch: Path, function: Callable[[], object], keep_facts: bool = False) -> None:
    """Call the function with a new, empty cache. ``keep_facts`` leaves it what the audit has learnt."""
    warm, cold = os.environ["RAAMIL_CACHE"], scratch / f"cold-{next(_runs)}"
    cold.mkdir()
    for facts in Path(warm).glob("images-v*") if keep_facts else ():
        (cold / facts.name).symlink_to(facts)
    os.environ["RAAMIL_CACHE"] = str(cold)
    try:
        function()
    finally:
        os.environ["RAAMIL_CACHE"] = warm


def measure_tokenising(encoder: Encoder, paths: Sequence[Path], scratch: Path) -> list[Row]:
    large = [scratch / f"large-{n}.png" for n in range(12)]
    for source, path in zip(paths, large, strict=False):
        read_image(source).resize((2048, 2048), Image.Resampling.BICUBIC).save(path, compress_level=3)
    images, pixels = [inspect_file(path) for path in large], [encoder.pixels(read_image(path)) for path in large]

    def encode(images: Sequence[Source]) -> None:
        Backlog(Tokeniser(encoder, View()), [Patient("P", sources=tuple(images))]).encode()

    with one_thread():
        time = interleaved(
            {
                "encoder": lambda: in_threads(encoder.model.forward_features, pixels),
                "decoding": lambda: in_threads(lambda path: read_image(path).size, large),
                "cold": lambda: _cold(scratch, lambda: encode(images), keep_facts=True),
                "audit": lambda: _cold(scratch, lambda: in_threads(inspect_file, large)),
                "warm": lambda: encode(in_threads(inspect_file, large)),
            },
            rounds=5,
        )
    each = {name: f"{1000 * seconds / len(large):.1f} ms" for name, seconds in time.items()}
    return [
        ("a 2048 px PNG: bare encoder, decoding", f"{each['encoder']}, {each['decoding']}"),
        ("a 2048 px PNG: the audit, with its own decoding", each["audit"]),
        (
            "cold tokenisation less decoding / bare encoder",
            f"{(time['cold'] - time['decoding']) / time['encoder']:.2f}",
        ),
        ("a 2048 px PNG in a warm start", each["warm"]),
    ]


def measure_checking(paths: Sequence[Path], scratch: Path) -> list[Row]:
    for patients in (50, 500):
        for number, index in itertools.product(range(patients), range(3)):
            folder = scratch / f"check-{patients}" / "AB"[number % 2] / f"P{number}"
            folder.mkdir(parents=True, exist_ok=True)
            image = read_image(paths[(3 * number + index) % len(paths)])
            ImageChops.offset(image, number, index).save(folder / f"{index}.jpg")
    audits = {str(n): partial(_cold, scratch, partial(audit, Reading(scratch / f"check-{n}"))) for n in (50, 500)}
    time = interleaved(audits, rounds=3)
    return [("checking ten times the patients", f"{time['500'] / time['50']:.1f} times")]


def measure_large_bag(model: str, study: Path, scratch: Path) -> list[Row]:
    """Run after ``measure_checking``, whose images it takes."""
    (scratch / "bag").mkdir()
    for number, path in enumerate(sorted(scratch.glob("check-500/*/*/1.jpg"))):
        (scratch / "bag" / f"{number}.jpg").symlink_to(path)
    run = Watched(["predict", model, scratch / "bag"], study)
    return [("predicting a bag of 500 images", f"{run.wall:.0f} s, {run.peak_memory / 1e9:.2f} GB")]


def measure_serving(encoder: Encoder, paths: Sequence[Path], model: str, study: Path) -> list[Row]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = ["mlflow", "models", "serve", "-m", model, "--env-manager", "local", "-p", str(port)]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    server = psutil.Popen(words, cwd=study, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    bag, url = paths[:5], f"http://127.0.0.1:{port}"
    record = {"patient_id": "P", "images": [base64.b64encode(path.read_bytes()).decode() for path in bag]}
    body, pixels = json.dumps({"dataframe_records": [record]}), [encoder.pixels(read_image(path)) for path in bag]
    try:
        for _ in range(120):
            with suppress(requests.ConnectionError):
                requests.get(f"{url}/ping", timeout=10)
                break
            time.sleep(1)
        post = partial(requests.post, f"{url}/invocations", body, headers={"Content-Type": "application/json"})
        functions = {
            "encoder": lambda: encoder.model.forward_features(torch.cat(pixels)),
            "decoding": lambda: [read_image(path) for path in bag],
            "served": lambda: post(timeout=60).raise_for_status(),
        }
        seconds = interleaved(functions, rounds=20, burst=3)
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
    ratio = (seconds["served"] - seconds["decoding"]) / seconds["encoder"]
    return [
        (
            "a served request of 5 images, and their decoding",
            f"{1000 * seconds['served']:.0f} ms, {1000 * seconds['decoding']:.0f} ms",
        ),
        ("that request less decoding / bare encoder", f"{ratio:.2f}"),
    ]
