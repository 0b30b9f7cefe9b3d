"""Sends messages through an echo program, such as echo.cu: python feed.py ./echo"""

import os
import subprocess
import sys

from gputool_core.ring import RingBuffer, RingError

names = [f"echo-{os.getpid()}-{kind}" for kind in ("requests", "replies")]
with (
    RingBuffer(names[0], 1 << 20, shared=True) as requests,
    RingBuffer(names[1], 1 << 20, shared=True) as replies,
):
    echo = subprocess.Popen([*sys.argv[1:], *names])
    try:
        for number in range(1000):
            message = f"message {number}".encode()
            requests.write(message, timeout=30)
            assert replies.read(timeout=30) == message
    except RingError as error:
        sys.exit(f"feed.py: {error}")
sys.stdout.write("1000 messages came back unchanged\n")
sys.exit(echo.wait())
