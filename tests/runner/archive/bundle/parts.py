"""Takes a bundle apart and puts one together, by the specification and without the product's writer."""

import hashlib
import json
import zipfile
from pathlib import Path

FIXTURE = Path(__file__).with_name("fixtures") / "format-1.bundle"


class Parts:
    def __init__(self, path=FIXTURE):
        with zipfile.ZipFile(path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}
        self.manifest = json.loads(self.members.pop("manifest.json"))
        self.events = [json.loads(line) for line in self.members.pop("events.jsonl").splitlines()]

    def first(self, kind):
        return next(event for event in self.events if event["type"] == kind)

    def blob(self, data):
        digest = hashlib.sha256(data).hexdigest()
        self.members[f"blobs/{digest}"] = data
        return digest

    def entry(self, data, kind="file"):
        return [kind, self.blob(data), len(data)]

    def log(self):
        return b"".join(json.dumps(event, separators=(",", ":")).encode() + b"\n" for event in self.events)

    def write(self, path, log=None, compression=zipfile.ZIP_DEFLATED):
        log = self.log() if log is None else log
        manifest = json.dumps(self.manifest | {"log": hashlib.sha256(log).hexdigest()})
        with zipfile.ZipFile(path, "w", compression) as archive:
            for name, data in {"manifest.json": manifest, "events.jsonl": log, **self.members}.items():
                archive.writestr(zipfile.ZipInfo(name), data, compression)
        return path
