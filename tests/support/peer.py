"""Another process that runs the lines a test sends it, so that the test sets every order."""

import ast
import inspect
import json
import os
import select
import signal
import subprocess
import sys
import tempfile

PATIENCE = 60

_PREAMBLE = """
import os, signal, sys, time
from contextlib import suppress
import numpy as np
import ipcpipe
from tests.support import faults, gpu
from tests.support.faults import Point
from tests.support.gpu import Gate, host
from tests.support.rings import *
"""


class PeerError(Exception):
    """What the peer's code raised, as 'Type: message'."""


class Peer:
    def __init__(self, env=None, **variables):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.peer", json.dumps(variables)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={**os.environ, **(env or {})},
            text=True,
        )
        self.pid = self.process.pid

    def __call__(self, code):
        """Run `code`, and return the value of its last line if that is an expression."""
        self.start(code)
        return self.result()

    def start(self, code):
        print(json.dumps(code), file=self.process.stdin, flush=True)

    def result(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the peer hangs"
        line = self.process.stdout.readline()
        assert line, f"the peer died: {self.errors()}"
        value, error = json.loads(line)
        if error:
            raise PeerError(error)
        return value

    def errors(self):
        self._errors.seek(0)
        return self._errors.read()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def exit(self):
        """Let the interpreter end as a program does, and return its status."""
        self.process.stdin.close()
        return self.process.wait(PATIENCE)

    def dispose(self):
        self.kill()
        errors = self.errors()
        for file in (self.process.stdin, self.process.stdout, self._errors):
            file.close()
        assert "Traceback" not in errors, errors


def _serve():
    scope = globals() | json.loads(sys.argv[1])
    sys.modules["peer_scope"] = scope  # Lives until the interpreter ends, as a script's does.
    exec(_PREAMBLE, scope)
    for line in sys.stdin:
        tree = ast.parse(inspect.cleandoc(json.loads(line)))
        last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
        try:
            exec(compile(tree, "<peer>", "exec"), scope)
            last = ast.fix_missing_locations(ast.Expression(last))
            answer = eval(compile(last, "<peer>", "eval"), scope), None
        except BaseException as error:
            answer = None, f"{type(error).__name__}: {error}"
        print(json.dumps(answer, default=_plain), flush=True)


def _plain(value):
    return value.tolist() if hasattr(value, "tolist") else repr(value)


if __name__ == "__main__":
    _serve()
