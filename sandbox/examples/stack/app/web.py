"""POST adds a note, and GET lists the notes as JSON."""

from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from database import query

MAX_NOTE_BYTES = 10_000


class Notes(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        notes = query("SELECT coalesce(json_agg(notes ORDER BY id), '[]') FROM notes")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(notes.encode())

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_NOTE_BYTES:
            self.send_error(HTTPStatus.BAD_REQUEST, f"a note has up to {MAX_NOTE_BYTES} bytes")
            return
        text = self.rfile.read(int(length)).decode(errors="replace").replace("\0", "")
        query("INSERT INTO notes (text) VALUES (:'text')", text=text)
        self.do_GET()


if __name__ == "__main__":
    ThreadingHTTPServer(("", 80), Notes).serve_forever()
