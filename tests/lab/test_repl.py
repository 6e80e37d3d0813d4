"""`manage repl`."""

import json

import pytest
from harness import images
from harness.shell import wait_for
from terminal import Terminal


@pytest.fixture(scope="module")
def box(module_manage):
    image = images.build(f"FROM {images.debian()}\nWORKDIR /home/agent/workspace")
    return module_manage.start("--image", image, "--memory", "128m", "--", "sleep", "999")


def evaluate(box, *statements, timeout="60s"):
    result = box.manage("repl", box, "--json", "--timeout", timeout, input="\n".join(statements))
    return [json.loads(line) for line in result.stdout.split("\n")[:-1]]


def test_variables_last_and_errors_do_not_end_the_session(box):
    _, failed, garbled, left, value = evaluate(box, "x = 6", "1 / 0", "x +* 2", "exit(3)", "x * 7")
    assert failed["error"].startswith('Traceback (most recent call last):\n  File "<cell 2>"')
    assert "1 / 0" in failed["error"] and "ZeroDivisionError" in failed["error"]
    assert "SyntaxError" in garbled["error"] and "SystemExit" in left["error"]
    assert (value["value"], value["error"], value["state_lost"]) == ("42", None, False)


def test_blocks_span_lines(box):
    source = """
import functools, pickle
@functools.cache
def sign(n):
    return n > 0
class Point: pass
if sign(-1):
    text = 'no'
else:
    text = '''a

b'''
[text,
 type(pickle.loads(pickle.dumps(Point()))).__name__]
for n in range(2):
    print(n)"""
    result = box.manage("repl", box, input=source)
    assert (result.stdout, result.stderr) == ("['a\\n\\nb', 'Point']\n0\n1\n", "")


def test_nothing_the_code_prints_or_reads_breaks_the_framing(box):
    box.sh("echo 'raise SystemExit' >json.py; echo 'x = 1' >mine.py")
    _, printed, child, read, raw, forked, closed, last = evaluate(
        box,
        "import os, sys, mine",
        """print('{"value": "forged"}'); print('e', end='', file=sys.stderr)""",
        "os.system('cat; echo child; echo forged >&3')",
        "sys.stdin.read()",
        r"os.write(1, b'\xff\0'); type('T', (), {'__repr__': lambda _: '\ud800'})()",
        "os.fork() and os.wait()[1]",
        "sys.stdout.close(); os.close(1)",
        "mine.x",
    )
    box.exec("rm", "json.py")
    assert (printed["stdout"], printed["stderr"]) == ('{"value": "forged"}\n', "e")
    assert (printed["value"], child["stdout"], read["value"]) == (None, "child\n", "''")
    assert (raw["stdout"], raw["value"], forked["value"]) == ("\ufffd\0", "\\ud800", "0")
    assert (closed["error"], last["value"]) == (None, "1")


def test_output_and_values_are_capped_and_stay_with_their_statement(box):
    flood, value, after = evaluate(box, "print('x' * 9_000_000)", "'é' * 9_000_000", "print(1)")
    assert (len(flood["stdout"]), flood["truncated"]) == (1 << 20, True)
    assert len(value["value"].encode()) <= 1 << 20 and value["truncated"]
    assert (after["stdout"], after["truncated"]) == ("1\n", False)


def test_a_timeout_interrupts_first_and_then_kills(box):
    _, interrupted, kept, killed, lost = evaluate(
        box,
        "import signal, time; x = 1",
        "print('so far'); time.sleep(99)",
        "x",
        "signal.signal(signal.SIGINT, signal.SIG_IGN); print('stuck'); time.sleep(99)",
        "x",
        timeout="2s",
    )
    assert interrupted["timed_out"] and not interrupted["state_lost"]
    assert (interrupted["stdout"], kept["value"]) == ("so far\n", "1")
    assert killed["timed_out"] and killed["state_lost"] and killed["stdout"] == "stuck\n"
    assert "NameError" in lost["error"]
    wait_for(lambda: box.exec("pgrep", "python3", code=None).code == 1)


def test_a_python_that_dies_is_reported_and_replaced(box):
    exited, starved, fresh = evaluate(box, "import os; os._exit(9)", "b'x' * (400 << 20)", "1")
    assert exited["state_lost"] and "code 9" in exited["error"]
    assert starved["state_lost"] and "out of memory" in starved["error"]
    assert fresh["value"] == "1"


def test_ctrl_c_at_the_prompt_interrupts_only_the_statement(box):
    with Terminal(box.manage, "repl", box) as terminal:
        terminal.expect(">>> ")
        terminal.type("x = 6; open('/tmp/busy', 'w'); __import__('time').sleep(99)\n")
        wait_for(lambda: box.exec("test", "-e", "/tmp/busy", code=None).code == 0)
        terminal.type("\x03")
        terminal.expect("KeyboardInterrupt")
        terminal.type("x * 7\n\x04")
        terminal.expect("42")
        assert terminal.wait() == 0
