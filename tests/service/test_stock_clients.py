"""Other people's MessagePack-RPC clients, unchanged."""

import subprocess

from tests.support import tool

VIM_SCRIPT = """
let chan = sockconnect('pipe', $PERFD_SOCKET, {'rpc': v:true})
call rpcrequest(chan, 'machine.create', {'packages': 1, 'cores': 4, 'threads': 1})
call rpcrequest(chan, 'event.open', {'name': 'e', 'event': 'hw/b/', 'cpu': 3})
call rpcrequest(chan, 'clock.advance', {'ns': 1000})
let paused = rpcrequest(chan, 'event.pause', {'name': 'e', 'reset': v:true})
let lines = [string([paused.value, paused.xcalls, rpcrequest(chan, 'stats.get').total.wakeups])]
try
  call rpcrequest(chan, 'event.pause', {'name': 'e', 'rest': v:true})
catch
  let lines += split(v:exception, "\\n")
endtry
call writefile(lines, 'out.txt')
"""


def test_neovim_pauses_an_event_and_shows_a_refusal(perfd_daemon, tmp_path):
    (tmp_path / "script.vim").write_text(VIM_SCRIPT)

    subprocess.run(
        [tool("nvim"), "--headless", "--clean", "-S", "script.vim", "-c", "qall!"],
        cwd=tmp_path,
        env={"HOME": str(tmp_path), "PERFD_SOCKET": perfd_daemon.address.removeprefix("unix:")},
        stdin=subprocess.DEVNULL,
        timeout=60,
        check=True,
    )

    seen = (tmp_path / "out.txt").read_text()
    assert seen.startswith("[2000, [3], 2]\n")
    assert "EINVAL: unknown argument 'rest'; did you mean 'reset'?" in seen
