"""The machine's files, without a program. tests/real_programs has programs read them."""

import errno
import os

import pytest

from perfd.api.client import LocalClient
from perfd.model.hardware.cpulist import parse_cpu_list
from perfd.model.pmus import catalogue
from perfd.model.pmus.catalogue import by_model
from perfd.programs.sysfs import MachineFiles
from perfd.programs.sysfs.disk import Disk
from perfd.programs.sysfs.topology import format_mask
from perfd.programs.sysfs.tree import Folder, Link, Overlay, find

CPU, PMUS = "/sys/devices/system/cpu", "/sys/bus/event_source/devices"


def files_of(**description):
    return MachineFiles(LocalClient(description))


def read(files, path):
    return find(files.root, path, follow=True).node


@pytest.mark.parametrize(
    ("cpus", "width", "text"),
    [
        ([0, 1], 2, "3"),
        ([4], 9, "010"),
        ([31], 32, "80000000"),
        ([32], 33, "1,00000000"),
        ([], 64, "00000000,00000000"),
    ],
)
def test_a_mask_is_as_wide_as_the_machine(cpus, width, text):
    assert format_mask(cpus, width) == text


@pytest.mark.parametrize(
    ("preset", "second", "third"),
    [("zen3", "18-19", "16-31"), ("alder-lake", "16-19", "0-23"), ("skylake-x", "18-19", "0-31")],
)
def test_caches_are_shared_as_on_the_processor(preset, second, third):
    files = files_of(preset=preset)

    assert read(files, f"{CPU}/cpu18/cache/index2/shared_cpu_list") == second
    assert read(files, f"{CPU}/cpu18/cache/index3/shared_cpu_list") == third


def test_an_offline_cpu_is_in_no_mask_and_has_no_place():
    client = LocalClient({"preset": "intel-server"})
    client.cpu_offline(cpu=32)
    files = MachineFiles(client, isolated=parse_cpu_list("8-11"))

    lists = [read(files, f"{CPU}/{name}") for name in ("online", "offline", "present", "isolated")]
    assert lists == ["0-31,33-63", "32", "0-63", "8-11"]
    assert read(files, f"{CPU}/cpu32") == {"online": 0}
    assert read(files, f"{CPU}/cpu33/node1/cpulist") == "33-63"
    assert read(files, f"{PMUS}/uncore_imc/cpumask") == "0,33"
    assert "32" not in read(files, "/dev/cpu")


@pytest.mark.parametrize("name", sorted(set(catalogue.processor_names()) - {"kvm-guest"}))
def test_each_processor_shows_a_model_that_means_it(name):
    shown = LocalClient({"processor": name}).machine_sysfs()["processor"]

    found = by_model(shown["vendor"], shown["family"], shown["model"], server=False, hybrid=False)
    assert (found.processor.name, found.by) == (name, "model")


def test_an_arm_machine_has_a_midr_and_no_msrs():
    files = files_of(preset="neoverse-v1")

    assert read(files, f"{CPU}/cpu5/regs/identification/midr_el1") == "0x00000000410fd400"
    assert read(files, "/dev/cpu") == {}


@pytest.fixture
def root():
    mine = Folder(file="text", up=Link(".."), loop=Link("loop"), out=Link("/usr"))
    return Overlay(sys=Overlay(mine=mine, hidden=None))


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("//sys/./mine///file", ("/sys/mine/file", "text", True)),
        ("/../sys/mine/up/mine/../mine/file", ("/sys/mine/file", "text", True)),
        ("/sys/mine/out/lib", ("/usr/lib", None, True)),
        ("/sys/mine/../other", ("/sys/other", None, True)),
        ("/sys/other", ("/sys/other", None, False)),
        ("/sys/mine2", ("/sys/mine2", None, False)),
        ("/srv/sys/mine", ("/srv/sys/mine", None, False)),
    ],
)
def test_a_path_is_followed_as_linux_would(root, path, found):
    assert find(root, path, follow=True) == found


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/sys/hidden", errno.ENOENT),
        ("/sys/mine/absent/../file", errno.ENOENT),
        ("/sys/mine/file/", errno.ENOTDIR),
        ("/sys/mine/file/..", errno.ENOTDIR),
        ("/sys/mine/loop", errno.ELOOP),
    ],
)
def test_a_path_fails_as_it_would_in_linux(root, path, code):
    with pytest.raises(OSError) as caught:
        find(root, path, follow=True)
    assert caught.value.errno == code


def test_the_hosts_other_devices_are_left_to_the_host():
    root = files_of().root

    assert find(root, "/sys/devices", follow=True).diverted
    assert not find(root, "/sys/devices/virtual/net", follow=True).diverted


def test_a_name_that_no_file_could_have_is_not_listed(tmp_path):
    Disk(str(tmp_path)).fill("/a", Folder({"..": "x", ".": "x", "../b": "x", "c": "x"}))

    assert sorted(tmp_path.rglob("*")) == [tmp_path / "a", tmp_path / "a/c"]


def test_only_what_is_asked_for_reaches_the_disk(tmp_path):
    files, disk = files_of(preset="zen3"), Disk(str(tmp_path))

    found = find(files.root, f"{CPU}/cpu200/topology/physical_package_id", follow=True)
    with open(disk.place(found.path, found.node)) as file:  # noqa: PTH123
        assert file.read() == "1\n"
    assert sum(len(names) for _, _, names in os.walk(tmp_path)) == 1
