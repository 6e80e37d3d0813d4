"""Stands in for an agent that makes slides: it checks for its two folders, and lists them."""

import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDERS = {
    "runtime": (Path("/opt/ppt-runtime"), "PPT_RUNTIME_HOST_DIR"),
    "skill": (Path("/opt/ppt-skill"), "PPT_SKILL_HOST_DIR"),
}


def contents(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.glob("*"))


class Listing(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        listing = {name: contents(folder) for name, (folder, _) in FOLDERS.items()}
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(listing).encode())


def main() -> None:
    missing = [
        f"the presentation {name} is missing from {folder}: set {variable} to its folder"
        for name, (folder, variable) in FOLDERS.items()
        if not contents(folder)
    ]
    if missing:
        sys.exit("\n".join(missing))
    ThreadingHTTPServer(("", 8000), Listing).serve_forever()


if __name__ == "__main__":
    main()
