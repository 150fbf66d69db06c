"""Who gets in, and what they can reach. Nothing here binds or connects off loopback."""

import hmac
import socket
import sys
from contextlib import ExitStack, nullcontext, suppress
from unittest.mock import MagicMock, Mock

import msgpack
import pytest

from perfd.daemon import service, systemd
from perfd.daemon.listeners import find_token, is_token
from perfd.errors import BadInput
from perfd.formats.config import Config
from perfd_client import AsyncClient, Client, PerfdError
from perfd_client.address import parse_address
from tests.daemon.test_serve import next_record, serving
from tests.support import perfd, refused

TOKEN = "correct-horse-battery-staple"
LOOPBACK = ("--listen", "tcp:127.0.0.1:0")


@pytest.fixture(autouse=True)
def no_ambient_token(monkeypatch):
    monkeypatch.delenv("PERFD_TOKEN", raising=False)
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)


@pytest.fixture(scope="module")
def guarded():
    with serving(*LOOPBACK, PERFD_TOKEN=TOKEN) as (_, listening):
        yield listening["address"]


@pytest.fixture
def binds(monkeypatch):
    """The addresses that would have been bound."""
    addresses = []
    monkeypatch.setattr(service, "listen", lambda each: nullcontext(addresses.append(str(each))))
    return addresses


def replies_until_hangup(address, *messages):
    with socket.create_connection(parse_address(address), 20) as sock:
        sock.sendall(b"".join(map(msgpack.packb, messages)))
        with sock.makefile("rb") as stream:
            return list(msgpack.Unpacker(stream))


def test_the_right_token_gets_in_by_argument_or_environment(guarded, monkeypatch):
    with Client(guarded, token=TOKEN, timeout=20) as client:
        assert client.machine_list()["machines"] == ["default"]

    monkeypatch.setenv("PERFD_TOKEN", TOKEN)
    assert "default" in perfd("call", "--connect", guarded, "machine.list").stdout


async def test_the_async_client_logs_in_too(guarded):
    async with await AsyncClient.connect(guarded, token=TOKEN) as client:
        assert (await client.machine_list())["machines"] == ["default"]
    with refused("EACCES"):
        await AsyncClient.connect(guarded, token="wrong")


@pytest.mark.parametrize(
    "first",
    [
        ("machine.list", []),
        ("event.read", [{"name": "e"}]),
        *(("connection.login", [{"token": each}]) for each in ("", TOKEN[:-1], TOKEN + "é")),
    ],
)
def test_anything_but_the_token_ends_the_connection_with_no_second_try(guarded, first):
    second_try = [0, 2, "connection.login", [{"token": TOKEN}]]

    (reply,) = replies_until_hangup(guarded, [0, 1, *first], second_try)

    assert reply[2].startswith("EACCES: ")


def test_a_unix_socket_needs_no_token_beside_tcp_that_does(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    (tmp_path / "perfd.yaml").write_text("listen: [unix:sock, tcp:127.0.0.1:0]\ntoken_file: token")

    with serving("--config", tmp_path / "perfd.yaml") as (process, unix):
        tcp = next_record(process, "listening")
        with Client(unix["address"], timeout=20) as client:
            assert client.machine_list()["machines"] == ["default"]
        with Client(tcp["address"], timeout=20) as client, refused("EACCES"):
            client.machine_list()


def test_tokens_are_compared_in_constant_time_at_a_constant_length(monkeypatch):
    compare = Mock(wraps=hmac.compare_digest)
    monkeypatch.setattr(hmac, "compare_digest", compare)

    assert [is_token(each, TOKEN) for each in (b"", TOKEN.encode())] == [False, True]
    assert [len(each) for call in compare.call_args_list for each in call.args] == [32] * 4


@pytest.mark.parametrize("token", [TOKEN, TOKEN * 4])
def test_the_token_is_never_logged_even_when_a_client_misplaces_it(token):
    with serving(*LOOPBACK, "--log-level", "debug", PERFD_TOKEN=token) as (process, listening):
        address = listening["address"]
        with Client(address, token=token, timeout=20) as client:
            client.machine_create(name=token)
        for params in ([token], [{token: True}], [{"token": token + "x"}]):
            replies_until_hangup(address, [0, 1, "connection.login", params])
        process.terminate()
        log = process.stderr.read().decode()

    assert log.count("hung_up") == 3
    assert TOKEN not in log


def test_a_file_comes_before_a_credential_and_that_before_the_environment(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("f" * 16 + "\r\n", encoding="utf-8-sig")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert find_token(None) is None

    monkeypatch.setenv("PERFD_TOKEN", "e" * 16)
    assert find_token(None) == "e" * 16
    (tmp_path / "token").write_text("c" * 16)
    assert find_token(None) == "c" * 16
    assert find_token(str(tmp_path / "file")) == "f" * 16


@pytest.mark.parametrize("text", ["", "hunter2", f"hunter2\n{TOKEN}", "hunter2" * 200])
def test_a_poor_token_is_refused_without_being_shown(tmp_path, text):
    (tmp_path / "token").write_text(text)

    with pytest.raises(BadInput, match="a token is 16 to 1024") as caught:
        find_token(str(tmp_path / "token"))

    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("option", ["--listen", "--metrics"])
@pytest.mark.parametrize("host", ["0.0.0.0", "0", "[::]", "192.0.2.1", "[::ffff:192.0.2.1]"])
def test_with_no_token_an_address_off_loopback_is_refused_before_any_is_bound(binds, option, host):
    result = perfd("serve", *LOOPBACK, option, f"tcp:{host}:7411")

    assert result.exit_code == 2
    assert "needs a token" in result.stderr
    assert binds == []


@pytest.mark.parametrize(
    ("host", "has_token"), [("127.0.0.2", False), ("[::1]", False), ("0.0.0.0", True)]
)
def test_loopback_or_a_token_is_enough(binds, host, has_token):
    service.open_listeners(ExitStack(), Config(listen=f"tcp:{host}:1"), has_token=has_token)

    assert binds == [f"tcp:{host}:1"]


def test_a_name_is_judged_by_what_it_resolves_to(binds, monkeypatch):
    found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("192.0.2.1", 1))]
    monkeypatch.setattr(socket, "getaddrinfo", Mock(return_value=found))

    with pytest.raises(BadInput, match=r"192\.0\.2\.1:1 is off loopback"):
        service.open_listeners(ExitStack(), Config(listen="tcp:localhost:1"), has_token=False)


@pytest.mark.parametrize("name", ["perfd.socket", "metrics"])
def test_an_activated_socket_off_loopback_needs_a_token_too(binds, monkeypatch, name):
    sock = MagicMock(family=socket.AF_INET, getsockname=lambda: ("0.0.0.0", 7411))
    monkeypatch.setattr(systemd, "activated_sockets", lambda: [(name, sock)])

    with pytest.raises(BadInput, match="needs a token"):
        service.open_listeners(ExitStack(), Config(), has_token=False)


def test_one_connection_cannot_reach_anothers_private_machine(perfd_daemon, client):
    client.machine_create(cores=3)
    client.event_open("secret", "hw/a/", cpu=1, keep=True)

    with perfd_daemon.connect() as other:
        assert other.machine_list()["machines"] == ["default"]
        for reach in (other.machine_use, other.machine_destroy):
            for guess in ("None", "private", "1", "2"):
                with refused("ENOENT", "(choices: default)"):
                    reach(guess)
            for guess in (None, ""):
                with refused("EINVAL"):
                    reach(guess)
        with refused("ENOENT"):
            other.event_close("secret")
        other.machine_create(cores=3)
        with refused("ENOENT"):
            other.event_close("secret")

    assert client.event_read("secret")["xcalls"] == [1]


def test_no_request_opens_a_path_that_it_names(client, tmp_path):
    bait = tmp_path / "bait.yaml"
    bait.write_text("version: 1\n")
    path, opened = str(bait), []
    # A hook cannot be removed, so this one holds on to as little as it can.
    sys.addaudithook(
        lambda event, args: event == "open" and path in str(args[0]) and opened.append(args[0])
    )

    for description in (
        {"preset": path},
        {"costs": path},
        {"costs": {"base": path}},
        {"drivers": [path]},
    ):
        with pytest.raises(PerfdError):
            client.machine_create(**description)
    client.machine_create(name=path)
    client.task_create(path)
    client.event_open(path, "hw/a/", cpu=0)
    for method, arguments in (
        ("cgroup.create", {"name": path}),
        ("event.open", {"name": "e", "event": path, "cpu": 0}),
        (path, {}),
    ):
        with suppress(PerfdError):
            client.call(method, **arguments)

    assert opened == []
    assert bait.read_text() == "version: 1\n"
    assert len(opened) == 1


def test_a_machines_name_has_no_say_in_where_its_journal_goes(tmp_path):
    journals = tmp_path / "journals"
    journals.mkdir()
    with (
        serving(*LOOPBACK, "--journal", journals) as (_, listening),
        Client(listening["address"], timeout=20) as client,
    ):
        client.machine_create(name="../escaped")
        client.machine_create(name=str(tmp_path / "escaped"))

    assert list(tmp_path.iterdir()) == [journals]
    assert ["escaped" in each.name for each in journals.iterdir()] == [False] * 3
