"""The gate's state on /diagnostics and in the log, for people and for standard ROS tools."""

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from contract_gateway.contract.messages import Contract
from contract_gateway.nodes.shell import Shell
from safety_gate.channels import channel_fault
from safety_gate.decision import Decision
from safety_gate.diagnosis.monitor import Monitor

EVERY = 1.0  # seconds, and at once when a hold starts, ends or changes its cause


class Diagnostics:
    def __init__(self, shell: Shell, max_age: dict[str, float], monitor: Monitor | None) -> None:
        self._shell, self._max_age, self._monitor = shell, max_age, monitor
        self._publisher = shell.node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._said: object = "nothing yet"
        self._due = 0.0

    def report(self, decision: Decision, contract: Contract | None) -> None:
        if self._monitor:
            self._monitor.watch(contract.joints if contract else None, decision)
        cause = decision.cause
        state = (cause.kind, cause.channel, decision.latched) if cause and decision.outcome == "hold" else None
        if state != self._said:
            if state:
                self._shell.log.warning(str(decision))
            else:
                self._shell.log.info(f"MOVING{' (shadow gate: scores do not veto)' if decision.shadow else ''}")
        elif decision.time < self._due:
            return
        self._said, self._due = state, decision.time + EVERY
        level = DiagnosticStatus.ERROR if decision.latched else DiagnosticStatus.WARN if state else DiagnosticStatus.OK
        values = {"outcome": decision.outcome, "cause": cause.kind if cause else "", "shadow": decision.shadow}
        values |= {"latched": decision.latched, "dropped": decision.dropped, "threshold": decision.threshold}
        values |= {f"score {score.scorer}": f"{score.value:.3g}" for score in decision.scores}
        statuses = [_status("gate", level, str(decision), values | decision.certificates)]
        if self._monitor:
            found = self._monitor.finding
            level = DiagnosticStatus.WARN if found else DiagnosticStatus.OK
            named: dict[str, object] = {"kind": found.kind, "joints": ",".join(found.joints)} if found else {}
            statuses.append(_status("diagnosis", level, str(found or "nothing found"), named))
        elapsed = decision.time - contract.time if contract else 0.0
        for name, channel in contract.channels.items() if contract else ():
            fault = channel_fault(name, channel, self._max_age.get(name, 0.0), elapsed)
            level = DiagnosticStatus.WARN if fault else DiagnosticStatus.OK
            facts = {key: getattr(channel, key) for key in ("available", "valid", "age", "latency", "health")}
            statuses.append(_status(name, level, fault.detail if fault else "fresh and valid", facts))
        message = DiagnosticArray(status=statuses)
        message.header.stamp = self._shell.stamp()
        self._publisher.publish(message)


def _status(name: str, level: bytes, message: str, values: dict[str, object]) -> DiagnosticStatus:
    pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
    return DiagnosticStatus(level=level, name=f"contract_gateway: {name}", message=message, values=pairs)
