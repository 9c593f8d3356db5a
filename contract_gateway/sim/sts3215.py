"""One STS3215's memory table, and what writing to it does."""

# name: address, bytes, factory value
REGISTERS = {
    "firmware_major": (0, 1, 3),
    "firmware_minor": (1, 1, 10),
    "model": (3, 2, 777),
    "id": (5, 1, 1),
    "return_delay": (7, 1, 250),
    "response_level": (8, 1, 1),
    "range_min": (9, 2, 0),
    "range_max": (11, 2, 4095),
    "max_torque": (16, 2, 1000),
    "phase": (18, 1, 12),
    "p_gain": (21, 1, 32),
    "d_gain": (22, 1, 32),
    "i_gain": (23, 1, 0),
    "protection_current": (28, 2, 500),
    "homing_offset": (31, 2, 0),
    "mode": (33, 1, 0),
    "overload_torque": (36, 1, 80),
    "torque": (40, 1, 0),
    "acceleration": (41, 1, 0),
    "goal": (42, 2, 0),
    "torque_limit": (48, 2, 1000),
    "lock": (55, 1, 1),
    "position": (56, 2, 0),
    "voltage": (62, 1, 74),
    "temperature": (63, 1, 30),
    "status": (65, 1, 0),
    "max_acceleration": (85, 1, 50),
}
SIGN_BITS = {"homing_offset": 1 << 11, "goal": 1 << 15, "position": 1 << 15}
EEPROM = range(5, 40)
WRITABLE = {*EEPROM, *range(40, 56), *range(80, 87)}
TURN = 4096
OVERLOAD = 0x20  # in the status byte


class Servo:
    """Registers are read and set by name: `servo["goal"]`. Setting one that way has no side effect."""

    def __init__(self, **stored: int) -> None:
        self.memory = bytearray(256)
        for name, (_, _, factory) in REGISTERS.items():
            self[name] = stored.get(name, factory)
        self.saved = self.memory.copy()  # what a power cycle brings back
        self.connected = True

    def __getitem__(self, name: str) -> int:
        address, size, _ = REGISTERS[name]
        raw, sign = int.from_bytes(self.memory[address : address + size], "little"), SIGN_BITS.get(name, 0)
        return -(raw ^ sign) if raw & sign else raw

    def __setitem__(self, name: str, value: int) -> None:
        address, size, _ = REGISTERS[name]
        raw = SIGN_BITS[name] | -value if value < 0 else value
        self.memory[address : address + size] = raw.to_bytes(size, "little")

    def write(self, address: int, data: bytes) -> bool:
        """A write from the bus. True if it held a goal, which turns the torque on and ends overload protection."""
        for at, byte in enumerate(data, address):
            if at in WRITABLE:
                self.memory[at] = byte
            if at in EEPROM and not self["lock"]:  # when locked, a value still takes effect but is not saved
                self.saved[at] = byte
        has_goal = address <= REGISTERS["goal"][0] < address + len(data)
        if has_goal:
            self["torque"] = 1
            self["status"] &= ~OVERLOAD
        elif self["torque"] and not self["goal"]:
            # Assumed: LeRobot turns the torque on before any goal, and arms do not then swing to tick zero.
            self["goal"] = self["position"]
        return has_goal

    def restart(self) -> None:
        self.memory = self.saved.copy()
        self["torque_limit"] = self["max_torque"]

    def sense(self, encoder: int) -> None:
        self["position"] = (encoder - self["homing_offset"]) % TURN

    def target(self) -> int:
        """Where the servo drives, in ticks: it clamps the goal to its limits and leaves the register as written."""
        return min(max(self["goal"], self["range_min"]), self["range_max"])
