"""Output as it is written, background processes, servers inside, and `AsyncSandbox`."""

import asyncio
import hashlib
import inspect
import os
import socket
import sys
import time
import urllib.error
import urllib.request

import paddock
import pytest
from harness import backend, engine, images, lab
from harness.manage import BINARY
from harness.shell import run, wait_for
from paddock import AsyncSandbox, Sandbox

#: Writes 64 MiB, and notes how many it has got rid of.
FLOOD = "for n in $(seq 64); do head -c 1M /dev/zero | tr '\\0' x; echo $n >{}; done"
SERVER = ["python3", "-u", "-m", "http.server", "--bind", "127.0.0.1"]
#: It answers only once the client has finished.
DIGEST = """import hashlib, socket
client, _ = socket.create_server(("127.0.0.1", 7000)).accept()
client.sendall(hashlib.sha256(client.makefile("rb").read()).digest())
"""


@pytest.fixture(scope="module")
def image():
    return images.build(f"FROM {images.debian()}\nWORKDIR /tmp")


@pytest.fixture(scope="module")
def sandbox(image):
    with Sandbox(image=image, manage=BINARY) as sandbox:
        yield sandbox


def fetch(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60) as answer:
        return answer.read()


def test_output_arrives_while_the_command_runs_and_characters_stay_whole(sandbox):
    seen, errors = [], []

    def on_stdout(text):
        seen.append(text)
        sandbox.write("go", "")

    script = r"printf 'a\xc3'; until [ -e go ]; do sleep 0.02; done; printf '\xa9'; cat >&2; exit 3"
    result = sandbox.execute(script, stdin="in", on_stdout=on_stdout, on_stderr=errors.append)
    assert (seen, errors) == (["a", "é"], ["in"])
    assert (result.stdout, result.stderr, result.exit_code) == ("aé", "in", 3)


def test_the_repl_streams_too(sandbox):
    code = "import os, time\nprint('a')\nwhile not os.path.exists('on'): time.sleep(0.02)\n6 * 7"
    result = sandbox.repl(code, on_stdout=lambda _: sandbox.write("on", ""))
    assert (result.stdout, result.value) == ("a\n", "42")


def test_a_slow_reader_holds_up_its_own_command_alone_and_loses_nothing(sandbox):
    total, held_at = 0, []

    def on_stdout(text):
        nonlocal total
        if total == 0:
            # Longer than output waits for a reader that is absent.
            time.sleep(3)
            held_at.append(int(sandbox.read("slow")))
        total += len(text)

    result = sandbox.execute(FLOOD.format("slow"), on_stdout=on_stdout, output_limit=10)
    assert held_at[0] < 8 and total == 64 << 20
    assert (result.stdout, result.truncated, result.exit_code) == ("x" * 10, True, 0)


def test_a_callback_that_raises_ends_the_command(sandbox):
    with pytest.raises(ZeroDivisionError):
        sandbox.execute("yes $((4720))", on_stdout=lambda _: 1 / 0)
    wait_for(lambda: not sandbox.execute(["pgrep", "-fx", "yes 4720"]).stdout)
    with pytest.raises(paddock.SandboxError, match="timeout"):
        sandbox.execute("true", timeout=-1, on_stdout=print)


def test_a_process_takes_input_gives_output_and_is_waited_for(sandbox):
    process = sandbox.spawn("while read line; do echo got $line; done; echo done >&2; exit 4")
    for word in ("a", "b"):
        process.stdin.write(f"{word}\n")
        assert next(process.output()).text == f"got {word}\n"
    with pytest.raises(TimeoutError):
        process.wait(0.05)
    assert process.is_running
    process.stdin.close()
    assert [(it.stream, it.data) for it in process.output()] == [("stderr", b"done\n")]
    result = process.wait()
    assert (result.stdout, result.exit_code, process.is_running) == ("got a\ngot b\n", 4, False)
    with pytest.raises(paddock.SandboxError, match="closed"):
        process.stdin.write("late")
    with pytest.raises(paddock.SandboxError, match="nowhere"):
        sandbox.spawn("true", cwd="/nowhere")


def test_kill_lets_it_clean_up_and_works_with_output_unread(sandbox):
    process = sandbox.spawn("trap 'echo bye; exit 7' TERM; echo up; sleep $((4721)) & wait")
    next(process.output())
    process.kill()
    assert (process.wait().stdout, process.wait().exit_code) == ("up\nbye\n", 7)
    assert not sandbox.execute(["pgrep", "-fx", "sleep 4721"]).stdout

    with sandbox.spawn(["yes"]) as flood:
        reading = flood.output()
        next(reading)
        time.sleep(0.5)
    assert flood.wait().exit_code == 143


def test_a_process_that_nobody_reads_goes_on_and_the_gap_is_told(sandbox):
    process = sandbox.spawn(FLOOD.format("unread"))
    sandbox.spawn(FLOOD.format("forgotten"))
    assert process.wait().truncated
    chunks = list(process.output())
    assert chunks[0].skipped > 0
    assert sum(it.skipped + len(it.data) for it in chunks) == 64 << 20
    wait_for(lambda: sandbox.execute("cat forgotten").stdout == "64\n")


def test_the_end_of_the_sandbox_is_not_taken_for_the_end_of_the_output(image):
    with Sandbox(image=image, manage=BINARY) as sandbox:
        process = sandbox.spawn("sleep 600")
        backend.kill(*backend.find("container", instance=sandbox.name))
        with pytest.raises(paddock.SandboxError, match="ended"):
            list(process.output())


def test_a_url_reaches_a_server_that_has_only_just_been_started(image):
    content = os.urandom(8 << 20)
    with Sandbox(image=image, manage=BINARY) as sandbox:
        sandbox.write("file", content)
        server, url = sandbox.spawn([*SERVER, "8000"]), sandbox.url(8000)
        assert url.startswith("http://127.0.0.1:") and sandbox.url(8000) == url
        assert fetch(f"{url}/file") == content
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(f"{url}/rebound", Host="rebound.example.com")
        server.kill()
        assert "/file" in server.wait().stderr and "rebound" not in server.wait().stderr
    with pytest.raises(urllib.error.URLError, match="refused"):
        fetch(url)


def test_a_url_carries_any_protocol_and_a_half_close(sandbox):
    sandbox.spawn(["python3", "-c", DIGEST])
    content = b"\0" + os.urandom(4 << 20)
    port = int(sandbox.url(7000).rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        client.sendall(content)
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read() == hashlib.sha256(content).digest()


def test_a_url_is_on_the_callers_machine_when_the_engine_is_remote(manage, image):
    program = f"""if True:
        import paddock, urllib.request
        with paddock.Sandbox(image={image!r}, manage={str(BINARY)!r}) as sandbox:
            sandbox.write("file", "from inside")
            sandbox.spawn({[*SERVER, "8000"]!r})
            print(urllib.request.urlopen(sandbox.url(8000) + "/file").read().decode())
    """
    remote = manage.remote()
    env = {**remote.env, "PYTHONPATH": str(lab.REPO / "python/src")}
    assert run(*remote.prefix, sys.executable, "-c", program, env=env).stdout == "from inside\n"


@pytest.mark.parametrize("name", ["Sandbox", "Process", "Pool"])
def test_the_blocking_class_has_every_method_of_the_async_one(name):
    def methods(kind):
        found = inspect.getmembers(getattr(paddock, kind), inspect.isfunction)
        return {it: list(inspect.signature(how).parameters) for it, how in found if it[0] != "_"}

    assert methods(name) and methods(name) == methods(f"Async{name}")


def test_async_calls_overlap_await_their_callbacks_and_end_when_cancelled(image):
    async def main():
        async with AsyncSandbox(image=image, manage=BINARY) as sandbox:
            meet = "touch at-{}; until [ $(ls at-* | wc -l) = 8 ]; do sleep 0.05; done; echo {}"
            results = await asyncio.gather(*(sandbox.execute(meet.format(n, n)) for n in range(8)))
            assert [int(result.stdout) for result in results] == list(range(8))

            said = asyncio.Queue()
            for streams in (True, False):
                script = "sleep $((4722)) & echo up; wait"
                call = sandbox.execute(script, on_stdout=said.put if streams else None)
                task = asyncio.create_task(call)
                while not (await sandbox.execute(["pgrep", "-fx", "sleep 4722"])).stdout:
                    pass
                assert not streams or await said.get() == "up\n"
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
                while (await sandbox.execute(["pgrep", "-fx", "sleep 4722"])).stdout:
                    pass

            async with await sandbox.spawn(["cat"]) as process:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(process.output()), 0.05)
                await process.stdin.write("kept")
                await process.stdin.close()
                assert [chunk.text async for chunk in process.output()] == ["kept"]

    asyncio.run(asyncio.wait_for(main(), 120))


@pytest.mark.docker
def test_an_opening_that_is_cancelled_leaves_nothing(manage, image):
    async def main():
        box = manage.instance()
        opening = AsyncSandbox(image=image, env={"OWNER": box.name}, allow=[], manage=BINARY)
        task = asyncio.ensure_future(opening)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        await opening.close()
        return box.name

    since = time.time()
    owner = asyncio.run(main())
    events = ["--since", since, "--until", time.time(), "--filter=event=create"]
    made = engine.docker("events", *events, "--filter=label=paddock.role=app", "--format={{.ID}}")
    assert made.stdout
    left = engine.docker("inspect", *made.stdout.split(), code=None).json()
    assert not [it for it in left if f"OWNER={owner}" in it["Config"]["Env"]]
