"""Holds files open in every way that a snapshot must keep, and uses them all at each request."""
import http.server
import mmap
import os
import socket
import sqlite3

os.makedirs("/work", exist_ok=True)
os.chdir("/work")


def first_use():
    # A directory of the image is renamed, and a file gets a second name, a hole and an attribute.
    os.rename("/usr/share/common-licenses", "/work/licenses")
    open("one", "w").close()
    os.link("one", "two")
    with open("sparse", "wb") as sparse:
        sparse.truncate(1 << 40)
    os.setxattr("sparse", "user.note", b"kept")
    with open("mapped", "wb") as mapped:
        mapped.write(bytes(4096))


booted_before = os.path.exists("mapped")
if not booted_before:
    first_use()

database = sqlite3.connect("rows.db", isolation_level=None)
database.execute("create table if not exists rows (n)")
mapped = mmap.mmap(os.open("mapped", os.O_RDWR), 4096)

removed = open("removed", "w+")
os.mkfifo("fifo")
fifo = os.open("fifo", os.O_RDWR)
listener = socket.socket(socket.AF_UNIX)
listener.bind("socket")
listener.listen()
for name in "removed", "fifo", "socket":
    os.unlink(name)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/use":
            database.execute("insert into rows values (1)")
            mapped[0] += 1
            print(end="x", file=removed, flush=True)
            with open("one", "a") as one:
                one.write("x")
        os.write(fifo, b"fifo")
        (rows,) = database.execute("select count(*) from rows").fetchone()
        sparse = os.stat("sparse")
        report = (
            f"rows={rows} mapped={mapped[0]} linked={os.path.getsize('two')} removed={os.fstat(removed.fileno()).st_size} "
            f"{os.read(fifo, 4).decode()} sparse={sparse.st_size >> 40} {os.getxattr('sparse', 'user.note').decode()} "
            f"renamed={os.path.exists('licenses/GPL-3')}/{os.path.exists('/usr/share/common-licenses')}"
        )
        self.send_response(200)
        self.end_headers()
        self.wfile.write(report.encode())


http.server.HTTPServer(("", 8080), Handler).serve_forever()
