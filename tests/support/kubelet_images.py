"""Container images made from programs on this machine, as archives that containerd imports."""

import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

BUSYBOX = "localhost/busybox:test"


def write_image(archive, name, programs, command, links=()):
    """`programs` maps a path in the image to a program here; its shared libraries come too."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as files:
        for inside, program in programs.items():
            files.add(program, inside)
            # A position-independent Go program needs the loader, which ldd lists only for others.
            linked = subprocess.run(["ldd", program, "/bin/sh"], capture_output=True, text=True).stdout
            for library in sorted(set(re.findall(r"(/\S+) \(0x", linked))):
                files.add(library, library if "ld-linux" in library else f"lib/{Path(library).name}")
        for path, target in links:
            link = tarfile.TarInfo(path)
            link.type, link.linkname = tarfile.SYMTYPE, target
            files.addfile(link)
    configuration = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Cmd": command, "Env": ["PATH=/usr/local/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getbuffer()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(configuration).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(archive, "w") as image:
        for member, content in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            image.addfile(entry, io.BytesIO(content))
    return archive


def write_busybox(archive):
    busybox = shutil.which("busybox")
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = [(f"bin/{applet}", "busybox") for applet in applets if applet != "busybox"]
    return write_image(archive, BUSYBOX, {"bin/busybox": busybox}, ["sleep", "2147483647"], links)
