"""Run by test_docker.py with the image's Python, user and variables. Uses the server, and prints what it saw."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from lookalike import Client, Item

command, health_check = json.loads(sys.argv[1])


def is_healthy():
    return subprocess.run(health_check, capture_output=True).returncode == 0


routes = Path("/proc/net/route").read_text().splitlines()[1:]
seen = {
    "user": f"{os.getuid()}:{os.getgid()}",
    "routes": routes,
    "writable": [path for path in (sys.prefix, os.environ["LOOKALIKE_CACHE"]) if os.access(path, os.W_OK)],
    "healthy before": is_healthy(),
}
with subprocess.Popen(command) as server:
    try:
        deadline = time.monotonic() + 60
        while not is_healthy():
            assert server.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.2)
        tls = os.environ.get("LOOKALIKE_TLS_CA", False)
        with Client("127.0.0.1:50051", api_key=os.environ["LOOKALIKE_API_KEY"], tls=tls) as client:
            photos = client.create_collection("photos", exist_ok=True)
            pictures = {"rings": Image.radial_gradient("L"), "slope": Image.linear_gradient("L")}
            seen["added"] = photos.add([Item(name, picture) for name, picture in pictures.items()]).added
            seen["found"] = photos.search(like=pictures["slope"].resize((200, 200)))[0].id
            seen["preset"] = photos.info().preset
    finally:
        server.terminate()
print(json.dumps(seen | {"status": server.returncode}))
