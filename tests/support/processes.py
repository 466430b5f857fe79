"""Python in a process of its own."""

import os
import subprocess
import sys


def start_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | environment, **pipes)


def output_of(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return output
