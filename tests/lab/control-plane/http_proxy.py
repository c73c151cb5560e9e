"""An HTTP proxy that leads to the lab's API server, whichever address is asked for. It prints its URL."""

import select
import socket
from socketserver import StreamRequestHandler, ThreadingTCPServer

from actor import API, NAMESPACE, act

ADDRESS = "10.77.0.1"


class Tunnel(StreamRequestHandler):
    def handle(self) -> None:
        while self.rfile.readline().strip():
            pass
        API.log(f"{NAMESPACE}-a", "proxied", "api")
        with socket.create_connection((ADDRESS, 6443)) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: server, server: self.connection}
            try:
                while True:
                    for end in select.select(list(other), [], [])[0]:
                        if not (data := end.recv(65536)):
                            return
                        other[end].sendall(data)
            except ConnectionError:
                return


if __name__ == "__main__":
    proxy = ThreadingTCPServer((ADDRESS, 0), Tunnel)
    act(proxy.serve_forever, f"http://{ADDRESS}:{proxy.server_address[1]}")
