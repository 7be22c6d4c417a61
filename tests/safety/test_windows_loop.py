"""The guard sees what Windows' event loop does without an audit event.

This is CPython's own `windows_events`, on any system, with mocks in place of its native modules.
"""

import json

from support.programs import Program

SOURCE = """
    import asyncio, json, socket, sys
    from unittest import mock
    import otel_replay

    native = {name: mock.MagicMock() for name in ("_overlapped", "_winapi", "msvcrt")}
    with mock.patch.object(sys, "platform", "win32"):
        sys.modules.update(native)
        from asyncio import windows_events
    for name in native:
        del sys.modules[name]

    class Proactor(windows_events.IocpProactor):
        def close(self):
            pass

        def _register(self, overlapped, channel, finish):
            return loop.create_future()

    def answer_a_visitor():
        future, native_accept = proactor.accept(listener), socket.socket._accept
        descriptor, peer = native_accept(listener)
        future.set_result((socket.socket(fileno=descriptor), peer))
        proactor.send(loop.run_until_complete(future)[0], b"answer")

    loop, proactor = asyncio.new_event_loop(), Proactor()
    proactor.set_loop(loop)
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    warm, *visitors = [socket.create_connection(address) for _ in range(3)]
    ACTIONS = {
        "connect": lambda: proactor.connect(socket.socket(), address),
        "send": lambda: proactor.send(warm, b"sent"),
        "sendfile": lambda: proactor.sendfile(warm, open(__file__, "rb"), 0, 1),
        "datagram": lambda: proactor.sendto(socket.socket(type=socket.SOCK_DGRAM), b"sent", addr=address),
        "pipe": lambda: loop.run_until_complete(proactor.connect_pipe("shop")),
        "answer": answer_a_visitor,
    }

    def ending(action):
        with otel_replay.record() as run:
            action()
        native["_overlapped"].reset_mock()
        try:
            with otel_replay.replay(run.trace_id):
                action()
        except otel_replay.ReplayError as error:
            said = str(error).split()[3]
        else:
            said = "passed"
        return said, len(otel_replay.load(run.trace_id).gaps), bool(native["_overlapped"].mock_calls)

    print(json.dumps({name: ending(action) for name, action in ACTIONS.items()}))
"""


def test_each_way_out_is_a_gap_and_is_refused_before_windows_is_called(tmp_path):
    done = Program(tmp_path, SOURCE).python("agent.py", PYTHONWARNINGS="ignore")  # it leaves its sockets open
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        **{name: ["connect", 1, False] for name in ("connect", "pipe")},
        **{name: ["send", 1, False] for name in ("send", "sendfile", "datagram")},
        "answer": ["passed", 0, True],
    }
