import base64
import io
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import requests
from PIL import Image

from tests.cohorts import picture
from tests.processes import model_server


def request_for(image):
    content = io.BytesIO()
    image.save(content, "PNG")
    return {"dataframe_records": [{"patient_id": "a", "images": [base64.b64encode(content.getvalue()).decode()]}]}


def peak_bytes(url):
    """The most memory that the process behind this address has held."""
    port = int(url.rpartition(":")[2])
    (pid,) = {
        child.pid
        for child in psutil.Process().children(recursive=True)
        if "uvicorn" in child.name() and str(port) in child.cmdline()
    }
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def test_eight_small_requests_of_80_megapixels_keep_the_server_under_2_gb(reference, need):
    need(Path("/proc/self/status").exists(), "Linux's record of peak memory")
    huge = request_for(Image.new("RGB", (10_000, 8_000), (220, 180, 200)))
    with model_server("models:/raamil-cohort@champion", reference.folder) as url:

        def ask(body):
            return requests.post(f"{url}/invocations", json=body, timeout=300)

        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(ask, [huge] * 8))
        assert [(answer.status_code, len(answer.request.body) < 10**6) for answer in answers] == [(200, True)] * 8
        assert peak_bytes(url) < 2 * 10**9
        assert ask(request_for(picture(0))).ok
