"""Sets up over bad links, beside uv and pip, against a server on loopback. Needs no GPU and no network.

usage: downloads.py TORCHUP [MIB] [ROW ...]    MIB is the size of the stand-in torch (default 256)
rows: cut killed throttled fast large gigabit second memory kills    large, gigabit and memory take a 1 GiB wheel

torchup's time covers making the env, installing and checking it. uv's covers `uv venv` and `uv pip install`, and
pip's the install alone.

The row `real` runs only when it is named. It installs the real torch from your default index into an empty cache, and
takes one training step. It downloads 4 GB six times, and needs 8 GB in the temp folder.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Callable, Iterator

from harness import Command, duration, peak_mib, table, timed

MIB = 1 << 20
BLOCK = 64 << 10
LARGE_MIB = 1024
SETTLE_SECONDS = 3
TOOLS = ["torchup", "uv", "pip"]
STAND_IN = Path(__file__).parents[1] / "crates/torchup/tests/it/support/stand_in_torch.py"
OTHERS = {"numpy": "2.1.0", "setuptools": "69.0.0", "pip": "1.0"}
REAL_REQUIREMENTS = "torch==2.8.0\nnumpy\n"
REAL_ROUNDS = 3
TRAINING_STEP = """
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
model(torch.randn(16, 32, device=device)).square().mean().backward()
optimizer.step()
"""


def write_payload(wheel: zipfile.ZipFile, name: str, mebibytes: int) -> str:
    """Returns its hash. It deflates to a half, as CUDA's libraries do. A few blocks are deflated once and repeated."""
    chance, nibbles, blocks = random.Random(1), bytes(range(16)) * 16, []
    for _ in range(7 if mebibytes else 0):
        block, deflater = chance.randbytes(MIB).translate(nibbles), zlib.compressobj(1, wbits=-15)
        blocks.append((block, deflater.compress(block) + deflater.flush(zlib.Z_FULL_FLUSH)))
    info, digest, crc, size, written = zipfile.ZipInfo(name), hashlib.sha256(), 0, 0, 0
    with wheel.open(info, "w", force_zip64=True) as member:
        for block, deflated in itertools.cycle(blocks):
            if written >= mebibytes * MIB:
                break
            digest.update(block)
            crc, size, written = zlib.crc32(block, crc), size + len(block), written + member.write(deflated)
        member.write(zlib.compressobj(wbits=-15).flush())
    info.compress_type, info.CRC, info.file_size = zipfile.ZIP_DEFLATED, crc, size
    assert wheel.fp
    wheel.fp.seek(info.header_offset)
    wheel.fp.write(info.FileHeader(zip64=True))
    return digest.hexdigest()


def write_wheel(folder: Path, name: str, version: str, files: dict[str, str], mebibytes: int = 0) -> str:
    """Returns the hash of its payload."""
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {**files, f"{info}/METADATA": metadata, f"{info}/RECORD": ""}
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        payload = write_payload(wheel, f"{name}/payload", mebibytes)
        for member_name, text in files.items():
            wheel.writestr(member_name, text)
    Path(f"{path}.metadata").write_text(metadata)
    link = f'<a href="/{path.name}#sha256={sha256(path)}" data-core-metadata="true">{path.name}</a>'
    (folder / name).write_text(link)
    return payload


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(MIB), b""):
            digest.update(block)
    return digest.hexdigest()


class Index(ThreadingHTTPServer):
    """Cuts each reply after `cut` bytes, and holds each connection to `rate` bytes a second and all to `total`."""

    request_queue_size = 128

    def __init__(self, folder: Path, mebibytes: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        folder.mkdir()
        version = "__version__ = '2.5.1'\ncuda = '12.4'\nhip = None\n"
        files = {"torch/__init__.py": STAND_IN.read_text(), "torch/version.py": version}
        self.payload = write_wheel(folder, "torch", "2.5.1", files, mebibytes)
        for name, number in OTHERS.items():
            write_wheel(folder, name, number, {f"{name}/__init__.py": ""})
        self.folder, self.size = folder, sum(wheel.stat().st_size for wheel in folder.glob("*.whl"))
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.cut = self.rate = self.total = self.sent = 0
        self.busy_until = 0.0
        self.counting = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def behave(self, cut: int = 0, rate: int = 0, total: int = 0) -> None:
        self.cut, self.rate, self.total, self.sent = cut, rate, total, 0

    def wait_for_link(self, count: int) -> None:
        """Time that the link stood idle is lost, but for the little that a sleep overshoots."""
        with self.counting:
            self.busy_until = turn = max(self.busy_until, time.monotonic() - 0.01) + count / self.total
        time.sleep(max(0, turn - time.monotonic()))

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            raise


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Index

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        index, path = self.server, self.server.folder / self.path.rstrip("/").rsplit("/", 1)[-1]
        if not path.is_file():
            return self.send_error(404)
        size, is_wheel = path.stat().st_size, path.suffix == ".whl"
        first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        start, end = int(first or 0), min(int(last or size) + 1, size)
        self.send_response(206 if first else 200)
        if first:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        headers = {"Content-Length": end - start, "Content-Type": "text/html", "Accept-Ranges": "bytes", "ETag": '"1"'}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if index.cut and end - start > index.cut:
            end, self.close_connection = start + index.cut, True
        step, began = BLOCK if index.rate else MIB, time.monotonic()
        with path.open("rb") as file:
            for offset in range(start, end, step):
                if index.rate:
                    time.sleep(max(0, began + (offset - start) / index.rate - time.monotonic()))
                if index.total:
                    index.wait_for_link(min(step, end - offset))
                count = self.connection.sendfile(file, offset, min(step, end - offset))
                with index.counting:
                    index.sent += count * is_wheel


class Bench:
    def __init__(self, torchup: Path, scratch: Path, mebibytes: int) -> None:
        self.torchup, self.work = torchup, scratch / "work"
        self.index = Index(scratch / "index", mebibytes)

    def afresh(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()
        (self.work / "requirements.txt").write_text("torch==2.5.1\n")
        os.environ.update(UV_CACHE_DIR=str(self.work / "cache"), PIP_CACHE_DIR=str(self.work / "cache"))
        os.environ.update(TMPDIR=str(self.work), XDG_CONFIG_HOME=str(self.work), XDG_DATA_HOME=str(self.work))

    def command(self, tool: str, env: str = "env") -> Command:
        """uv gets its env here."""
        source = ["--index-url", self.index.url]
        if tool == "torchup":
            machine = ["--gpu", "8.6", "--driver", "550.54.15", "--python", sys.executable]
            return [self.torchup, "setup", "--env", env, *machine, *source]
        if tool == "uv":
            timed(["uv", "venv", "--allow-existing", "--python", sys.executable, env], self.work)
            return ["uv", "pip", "install", "--python", env, *source, "torch", *OTHERS]
        pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--disable-pip-version-check"]
        return [*pip, "--target", env, *source, "torch", *OTHERS]

    def finishes(self, tool: str, env: str = "env") -> bool:
        done = subprocess.run(self.command(tool, env), cwd=self.work, capture_output=True)
        installed = [sha256(path) for path in (self.work / env).rglob("torch/payload")]
        return done.returncode == 0 and installed == [self.index.payload]

    def kill_after(self, tool: str, sent: int, delay: float = 0) -> bool:
        """Returns whether it was still running."""
        quiet = subprocess.DEVNULL
        with subprocess.Popen(self.command(tool), cwd=self.work, stdout=quiet, stderr=quiet) as process:
            while self.index.sent < sent and process.poll() is None:
                time.sleep(0.001)
            time.sleep(delay)
            process.kill()
        return process.returncode == -signal.SIGKILL

    def outcome(self, has_finished: bool) -> str:
        return f"{'finishes' if has_finished else 'fails'}, {self.index.sent / self.index.size:.2f}x the bytes"

    def each(self, measure: Callable[[str], str]) -> Iterator[str]:
        for tool in TOOLS:
            self.afresh()
            yield measure(tool)

    def cut(self, tool: str) -> str:
        self.index.behave(cut=3_000_000)
        return self.outcome(self.finishes(tool))

    def killed(self, tool: str) -> str:
        self.index.behave(rate=self.index.size // (64 if tool == "torchup" else 4))
        assert self.kill_after(tool, self.index.size // 2), f"{tool} had finished"
        time.sleep(0.5)
        self.index.rate = 0
        return self.outcome(self.finishes(tool))

    def second(self, tool: str) -> str:
        def used() -> int:
            files = (path.lstat() for path in self.work.rglob("*"))
            return sum({file.st_ino: file.st_blocks for file in files}.values())

        self.index.behave()
        assert self.finishes(tool)
        before = used()
        self.index.behave()
        assert self.finishes(tool, "second")
        return f"{self.index.sent} bytes of wheels, {used() / before - 1:+.2%} disk"

    def memory(self, tool: str) -> str:
        self.index.behave()
        peak = peak_mib(self.command(tool), self.work)
        assert self.index.sent >= self.index.size
        return f"{peak:.0f} MiB"

    def times(self, rounds: int, rate: int = 0, total: int = 0) -> list[str]:
        def cold(tool: str) -> float:
            self.afresh()
            os.sync()
            # Or the next tool would inherit the disk's backlog, and the pages that the last one has freed.
            time.sleep(SETTLE_SECONDS)
            started = time.perf_counter()
            timed(self.command(tool), self.work)
            return time.perf_counter() - started

        self.index.behave(rate=rate, total=total)
        turns = [{tool: cold(tool) for tool in TOOLS[:2][:: (-1) ** turn]} for turn in range(rounds)]
        ours, theirs = (statistics.median(turn[tool] for turn in turns) for tool in TOOLS[:2])
        ratios, of_pip = sorted(turn["torchup"] / turn["uv"] for turn in turns), cold("pip")
        spread = f" ({ratios[0]:.2f} to {ratios[-1]:.2f})" * (rounds > 1)
        return [
            f"{duration(ours)}, {statistics.median(ratios):.2f}x{spread}",
            duration(theirs),
            f"{duration(of_pip)}, {of_pip / theirs:.2f}x",
        ]

    def kills(self, count: int) -> str:
        """Each round is killed at a random point of its download, and then run again."""
        chance, killed, resumed, worst = random.Random(1), 0, 0, 0.0
        while killed < count:
            self.afresh()
            self.index.behave(rate=4 * MIB)
            if self.kill_after("torchup", chance.randrange(1, self.index.size), chance.random() / 100):
                killed += 1
                self.index.rate = 0
                resumed += self.finishes("torchup")
                worst = max(worst, self.index.sent / self.index.size)
        return f"{resumed} of {killed} end with the right hash; at worst {worst:.2f}x the bytes"


def real_job(torchup: Path, work: Path, tool: str) -> tuple[float, float]:
    """The seconds of the install, and of the training step after it."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    (work / "requirements.txt").write_text(REAL_REQUIREMENTS)
    os.environ.update(UV_CACHE_DIR=str(work / "cache"), XDG_DATA_HOME=str(work))
    os.sync()
    time.sleep(SETTLE_SECONDS)
    if tool == "torchup":
        machine = [] if shutil.which("nvidia-smi") else ["--gpu", "8.6", "--driver", "570.133.07"]
        install = timed([torchup, "setup", "--env", "env", "--python", sys.executable, *machine], work)
    else:
        install = timed(["uv", "venv", "--python", sys.executable, "env"], work)
        install += timed(["uv", "pip", "install", "--python", "env", "-r", "requirements.txt"], work)
    step = timed([work / "env/bin/python", "-c", TRAINING_STEP], work)
    print(tool, duration(install), duration(step), sep=" | ", file=sys.stderr)
    shutil.rmtree(work)
    return install, step


def real(torchup: Path, work: Path) -> None:
    tools = TOOLS[:2]
    turns = [{tool: real_job(torchup, work, tool) for tool in tools[:: (-1) ** turn]} for turn in range(REAL_ROUNDS)]
    whole = {tool: statistics.median(sum(turn[tool]) for turn in turns) for tool in tools}
    rows = []
    for tool, title, target in [("uv", "uv by hand", ""), ("torchup", "torchup", "1.1x")]:
        parts = (duration(statistics.median(turn[tool][part] for turn in turns)) for part in range(2))
        rows.append([title, *parts, duration(whole[tool]), f"{whole[tool] / whole['uv']:.2f}x", target])
    table(["torch 2.8.0 into an empty cache", "install", "training step", "in all", "ratio", "target"], rows)


def over_loopback(torchup: Path, scratch: Path, mebibytes: int, wanted: list[str]) -> None:
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) and name != "UV_PYTHON_DOWNLOADS"]:
        del os.environ[name]
    os.environ.update(PIP_CONFIG_FILE=os.devnull, UV_NO_CONFIG="1", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    sized = functools.cache(lambda size: Bench(torchup, Path(tempfile.mkdtemp(dir=scratch)), size))
    bench, large = functools.partial(sized, mebibytes), functools.partial(sized, LARGE_MIB)

    rows: dict[str, tuple[str, str, Callable[[], Iterator[str] | list[str]]]] = {
        "cut": ("cut every 3 MB", "finish, 1.1x", lambda: bench().each(bench().cut)),
        "killed": ("killed at half, run again", "1.1x in all", lambda: bench().each(bench().killed)),
        "throttled": ("each connection throttled", "0.25x", lambda: bench().times(1, bench().index.size // 20)),
        "fast": ("fast and sound", "1.15x", lambda: bench().times(9)),
        "large": ("fast and sound, 1 GiB", "1.15x", lambda: large().times(9)),
        "gigabit": ("sound, 1 Gbit/s in all, 1 GiB", "1.15x", lambda: large().times(9, total=125_000_000)),
        "second": ("a second env", "0 bytes, under 2%", lambda: bench().each(bench().second)),
        "memory": ("peak memory, 1 GiB", "under 100 MB", lambda: large().each(large().memory)),
        "kills": ("SIGKILL at random (4 MiB)", "all resume", lambda: [sized(4).kills(100), "-", "-"]),
    }
    chosen = (rows[name] for name in wanted or rows)
    results = []
    for title, target, measure in chosen:
        results.append([title, target, *measure()])
        print(*results[-1], sep=" | ", file=sys.stderr)
    table([f"link ({mebibytes} MiB wheel)", "target", *TOOLS], results)


def main(torchup: Path, scratch: Path, words: list[str]) -> None:
    sizes, rows = [int(word) for word in words if word.isdigit()], [word for word in words if not word.isdigit()]
    # First, since the other rows clear the settings that may name the default index.
    if "real" in rows:
        real(torchup, scratch / "real")
    if rows != ["real"]:
        over_loopback(torchup, scratch, sizes[0] if sizes else 256, [row for row in rows if row != "real"])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder), sys.argv[2:])
