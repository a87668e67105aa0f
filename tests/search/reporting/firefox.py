"""Firefox as its makers ship it, driven through Marionette. Playwright drives only builds of its own."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

PREFERENCES = {
    "marionette.port": 0,
    "remote.prefs.recommended": False,  # They would let all files share one storage, as no user's Firefox does.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}


def eventually(find):
    for _ in range(1200):
        if found := find():
            return found
        time.sleep(0.05)
    raise TimeoutError


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._read()
        self.send("NewSession")

    def _read(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters])
        self._stream.write(f"{len(message)}:{message}".encode())
        self._stream.flush()
        _, _, error, result = self._read()
        assert error is None
        return result.get("value")

    def on(self, selector, command, **parameters):
        (element,) = self.send("FindElement", using="css selector", value=selector).values()
        return self.send(command, id=element, **parameters)


@contextmanager
def firefox(program, folder):
    """Its profile and its downloads are in ``folder``."""
    profile = folder / "profile"
    profile.mkdir()
    preferences = PREFERENCES | {"browser.download.dir": str(folder)}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile, "about:blank"]
    with subprocess.Popen(command, env={"HOME": str(folder)}) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = eventually(lambda: port_file.exists() and port_file.read_text())
            with socket.create_connection(("127.0.0.1", int(port)), 60) as link, link.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
