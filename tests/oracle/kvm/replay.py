"""Runs a recorded guest on perfd's vPMU, and tells what it did in the recorder's words."""

from perfd.api.client import LocalClient
from perfd_client import PerfdError
from perfd_client.vpmu import GeneralProtection, Vpmu

# An event in error is read by disabling it.
_WORDS = {"open": "create", "close": "release", "disable": "read"}


class _Logging(LocalClient):
    def __init__(self, machine):
        super().__init__(machine)
        self.log = []

    def call(self, method, /, **given):
        _, is_kvms, counter = given.get("name", "").partition("vcpu/")
        if is_kvms and method not in ("event.info", "event.read"):
            verb = method.removeprefix("event.")
            words = [_WORDS.get(verb, verb), counter]
            if verb == "open":
                modes = "u" * (not given["exclude_user"]) + "k" * (not given["exclude_kernel"])
                words.append(f"{given['event']}:{modes}")
            words += [str(given["period"] or 0)] if "period" in given else []
            self.log.append(" ".join(words))
        reply = super().call(method, **given)
        if is_kvms and method == "event.read":
            self.log.append(f"read {counter}")
        self.log += [f"xcall {cpu}" for cpu in reply.get("xcalls", ())]
        return reply


def replay(guest):
    """What happened at each step."""
    client = _Logging(guest["machine"])

    def perform(vpmu, step):
        ((action, given),) = step.items()
        try:
            if action.startswith("host."):
                value = client.call(action.replace("host", "event"), **given).get("value")
            else:
                value = getattr(vpmu, action)(**given)
            client.log += [] if value is None else [f"= {value}"]
        except GeneralProtection:
            client.log.append("#GP")
        except PerfdError as error:
            client.log.append(str(error))

    def on_pmi(vpmu):
        client.log.append("pmi")
        for step in guest["on_pmi"]:
            perform(vpmu, step)

    vpmu = Vpmu(client, name="vcpu", on_pmi=on_pmi, **guest["vcpu"])
    for step in guest["steps"]:
        client.log = []
        perform(vpmu, step)
        yield ";".join(client.log)


def first_difference(recording):
    guest = recording["guest"]
    steps = zip(guest["steps"], recording["kvm"], replay(guest), strict=True)
    for number, (step, real, ours) in enumerate(steps):
        if real != ours:
            return f"{guest['name']}, step {number}: {step}\n  KVM:   {real}\n  perfd: {ours}"
    return None
