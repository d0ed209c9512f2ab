"""Real processes that are forks of this one, which spares each the seconds that importing torch takes."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing import forkserver

import torch

from segharness.cli.jobs import train  # noqa: F401 (imported once, for every fork)
from segharness.cli.launch import worker
from segharness.cli.main import main
from tests.helpers import Outcome

# Autograd starts a thread for each device in its first pass, and a fork then refuses to train. torch.compile and
# torch.export leave a pretend GPU behind, so that pass has to come before any test.
torch.ones((), requires_grad=True).backward()


class Fork:
    """Calls `function` in a session of its own, and exits with what it returns. It stands in for a `Popen`."""

    def __init__(self, function, *arguments, env=None, output=()):
        start_method = multiprocessing.get_start_method()

        def begin():
            multiprocessing.set_start_method(start_method, force=True)
            os.setsid()
            os.environ.update(env or {})
            for number, descriptor in enumerate(output, start=1):
                os.dup2(descriptor, number)
                os.close(descriptor)
            sys.stdout, sys.stderr = (open(number, "w", 1, closefd=False) for number in (1, 2))  # noqa: SIM115
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
            atexit._clear()
            forkserver._forkserver.__init__()  # One that the tests have started is no child of this process.
            try:
                sys.exit(function(*arguments))
            finally:
                atexit._run_exitfuncs()

        self._process = multiprocessing.get_context("fork").Process(target=begin)
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()


def forked_rank(folder, environment):
    return Fork(worker.work, folder, os.getpid(), env=environment)


class Command:
    """The real command, as the leader of a process group. `before` runs first, in that process."""

    def __init__(self, *arguments, env=None, before=lambda: None):
        def command():
            before()
            return main([str(argument) for argument in arguments])

        pipes = [os.pipe(), os.pipe()]
        self._fork = Fork(command, env=env, output=[writing for _, writing in pipes])
        self.pid, self._pipes = self._fork.pid, [reading for reading, _ in pipes]
        for _, writing in pipes:
            os.close(writing)

    @property
    def has_ended(self):
        return self._fork.poll() is not None

    def finish(self, timeout=240):
        """Its output ends only when every process that it started has gone too."""
        texts = {}

        def read(descriptor):
            with open(descriptor) as pipe:  # noqa: PTH123
                texts[descriptor] = pipe.read()

        readers = [threading.Thread(target=read, args=[pipe], daemon=True) for pipe in self._pipes]
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join(timeout / 2)
        if outlived := len(texts) < 2:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._fork.wait()
        assert not outlived, "The command, or a process that it started, did not end."
        return Outcome(self._fork.poll(), *(texts[pipe] for pipe in self._pipes))
