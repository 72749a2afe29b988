"""Photos a second through a real server, against `transformers` on PyTorch with the same model and input size.

Usage: python benchmarks/indexing.py FOLDER_OF_CATEGORIES
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from lookalike import Client, Id, path_of

INPUT_SIZE = (224, 154)
PEER_PHOTOS, PEER_BATCH = 320, 16


def through_the_server(folder: Path) -> tuple[float, float, float]:
    """Photos a second, P@20 with every photo as a query, and the server's peak memory in MB."""
    with tempfile.TemporaryDirectory() as data:
        command = [str(Path(sys.executable).with_name("lookalike")), "serve", "--data", data, "--port", "0"]
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        try:
            address = next(found[1] for line in server.stderr if (found := re.search(r" at (\S+:\d+) ", line)))
            with Client(address) as client:
                photos = client.create_collection("photos", "dino")
                started = time.perf_counter()
                report = photos.add_folder(folder)
                rate = report.added / (time.perf_counter() - started)
                precision = np.mean(
                    [
                        path_of(hit.id).parent == path_of(item.id).parent
                        for item in photos.items()
                        for hit in photos.search(like=Id(item.id), ranker="knn")
                    ]
                )
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1000
        finally:
            server.terminate()
            server.wait()
    return rate, float(precision), peak


def through_pytorch(folder: Path) -> float:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    mean, spread = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

    def embed(paths: list[Path]) -> None:
        pixels = np.stack([Image.open(path).convert("RGB").resize(INPUT_SIZE) for path in paths]) / np.float32(255)
        with torch.inference_mode():
            model(torch.from_numpy((pixels - mean) / spread).permute(0, 3, 1, 2))

    paths = sorted(folder.rglob("*.jpg"))[:PEER_PHOTOS]
    embed(paths[:PEER_BATCH])
    started = time.perf_counter()
    for start in range(0, len(paths), PEER_BATCH):
        embed(paths[start : start + PEER_BATCH])
    return len(paths) / (time.perf_counter() - started)


if __name__ == "__main__":
    rate, precision, peak = through_the_server(Path(sys.argv[1]))
    peer = through_pytorch(Path(sys.argv[1]))
    print(f"Lookalike     {rate:6.1f} photos/s   knn P@20 {precision:.3f}   peak memory {peak:.0f} MB")
    print(f"transformers  {peer:6.1f} photos/s   ratio {rate / peer:.2f}")
