// An app that listens only on its own loopback, with a page, an event stream and a WebSocket echo.
const crypto = require("node:crypto");
const http = require("node:http");

const streams = [];

const server = http.createServer((request, response) => {
  if (request.url === "/events") {
    response.writeHead(200, { "Content-Type": "text/event-stream" });
    response.write("data: open\n\n");
    streams.push(response);
    return;
  }
  for (const stream of streams) stream.write(`data: ${request.url}\n\n`);
  response.end(`node ${process.version} as ${process.getuid()}`);
});

server.on("upgrade", (request, socket) => {
  const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = crypto.createHash("sha1").update(key).digest("base64");
  socket.write("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n");
  socket.write(`Sec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.on("error", () => {});
  // One short, masked frame at a time.
  socket.on("data", (frame) => {
    const payload = frame.subarray(6).map((byte, index) => byte ^ frame[2 + (index % 4)]);
    socket.write(Buffer.concat([Buffer.from([frame[0], payload.length]), payload]));
    if (frame[0] === 0x88) socket.end();
  });
});

server.listen(3000, "127.0.0.1");
