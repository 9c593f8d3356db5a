"""A robot's YAML config. docs/configuration.md describes each key."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import yaml

from contract_gateway.contract.declaration import Units
from safety_gate.errors import Refusal
from safety_gate.events import Driver

CONFIGS = Path(__file__).parent / "configs"
MAX_BYTES = 1 << 16

Rate = Annotated[float, msgspec.Meta(ge=0.1, le=1000)]
Seconds = Annotated[float, msgspec.Meta(ge=0.01, le=30)]
Radians = Annotated[float, msgspec.Meta(ge=-7, le=7)]
Topic = Annotated[str, msgspec.Meta(pattern=r"^(/[A-Za-z_][A-Za-z0-9_]*)+$")]
Side = Annotated[int, msgspec.Meta(ge=1, le=8192)]
Trust = Literal["stamp", "arrival"]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Joint(Section, frozen=True, kw_only=True):
    source: str | int | None = None  # its name on the topics
    range: tuple[Radians, Radians] | None = None
    rest: Radians | None = None


class Command(Section, frozen=True, kw_only=True):
    topic: Topic = "/follower/forward_controller/commands"
    type: Literal["forward", "trajectory", "joint_state", "gripper_action", "parallel_gripper_action"] = "forward"
    joints: tuple[str, ...] = ()  # all of the arm's, in its order


class Arm(Section, frozen=True, kw_only=True):
    prefix: str = ""
    port: str | None = None
    calibration: Path | None = None
    joints: dict[str, Joint] = {}
    states: Topic = "/follower/joint_states"
    commands: tuple[Command, ...] = (Command(),)
    rate: Rate = 60.0
    max_age: Seconds | None = None
    trust: Trust = "stamp"


class Camera(Section, frozen=True, kw_only=True):
    topic: Topic
    device: str | int | None = None
    size: tuple[Side, Side] = (640, 480)
    resize: tuple[Side, Side] | None = None
    rate: Rate = 30.0
    max_age: Seconds | None = None
    trust: Trust = "stamp"

    @property
    def compressed(self) -> bool:
        return self.topic.endswith("/compressed")


class Estimator(Section, frozen=True, kw_only=True):
    topic: Topic
    size: Annotated[int, msgspec.Meta(ge=0, le=4096)] = 0
    queries: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e6)]] = {}  # on offer, with the weight of each's loss
    unit: str = ""  # of its values in the base frame, for an audit on a dataset
    version: Annotated[int, msgspec.Meta(ge=1, le=2**31)] = 1
    module: str | None = None  # a node to start with the others, as `python -m MODULE CONFIG --part N`
    rate: Rate = 30.0
    max_age: Seconds | None = None
    trust: Trust = "stamp"


class PolicySection(Section, frozen=True, kw_only=True):
    source: str | None = None
    python: Path | None = None
    task: str | None = None
    data: Path | None = None  # what a server was trained on
    inputs: dict[str, str] = {}  # a server's key for a camera, `joints` or `task`
    timeout: Seconds = 2.0  # for a server's answer
    optional: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()


class Link(Section, frozen=True, kw_only=True):
    endpoint: str | None = None
    keys: Path | None = None


class LimitsSection(Section, frozen=True, kw_only=True):
    max_speed: Annotated[float, msgspec.Meta(ge=1, le=3600)] | None = None  # degrees a second
    floor: Annotated[float, msgspec.Meta(ge=-1, le=1)] | None = None  # metres


class Recorder(Section, frozen=True, kw_only=True):
    enabled: bool = True
    folder: Path | None = None
    budget_gb: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 5.0
    frames: bool = False


class Console(Section, frozen=True, kw_only=True):
    enabled: bool = True
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8765


class Sim(Section, frozen=True, kw_only=True):
    seed: Annotated[int, msgspec.Meta(ge=0)] = 1000
    scene: str = "cube"


class Config(Section, frozen=True, kw_only=True):
    mode: Driver = "policy"
    rate: Annotated[float, msgspec.Meta(ge=1, le=500)] = 30.0
    units: Units = "degrees"
    arms: Annotated[tuple[Arm, ...], msgspec.Meta(min_length=1)]
    cameras: dict[str, Camera] = {}
    estimates: dict[str, Estimator] = {}
    gate: Path | None = None
    policy: PolicySection = PolicySection()
    link: Link = Link()
    limits: LimitsSection = LimitsSection()
    recorder: Recorder = Recorder()
    console: Console = Console()
    dds: Literal["host", "system"] = "host"
    sim: Sim | None = None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would keep the last of two equal keys without a word. A setting left empty counts as not given."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"the key `{key.value}` is given twice, again on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return {
            key: value
            for key, value in super().construct_mapping(node, deep).items()
            if value is not None or key not in _keys()
        }


def load_config(
    path: str | Path, policy: str | None = None, gate: str | Path | None = None, teleoperation: bool = False
) -> Config:
    """Paths in the file count from its folder. `policy` and `gate` replace the file's own.

    `teleoperation` sets that mode, and leaves out the file's gate and policy.
    """
    if teleoperation and (policy or gate):
        raise Refusal("Teleoperation takes no policy and no gate file. Leave them out.")
    path = Path(path).expanduser().absolute()

    def locate(_: type, value: object) -> Path:
        if not isinstance(value, str):
            raise TypeError("Expected a path")
        return path.parent / Path(value).expanduser()

    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise Refusal(f"{path} is over {MAX_BYTES} bytes, which is too large for a config.")
        config = msgspec.convert(yaml.load(text, _Loader), Config, strict=False, dec_hook=locate)
    except OSError as error:
        raise Refusal(f"Cannot read the config {path}: {error.strerror}.") from None
    except msgspec.ValidationError as error:
        raise Refusal(f"{path}: {error}.{_suggestion(str(error))}") from None
    except Refusal:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise Refusal(f"{path} is not valid YAML: {error}") from None
    if teleoperation:
        return msgspec.structs.replace(config, mode="teleoperation", gate=None, policy=PolicySection())
    source = _anchored(policy, Path.cwd()) if policy else _anchored(config.policy.source, path.parent)
    return msgspec.structs.replace(
        config,
        policy=msgspec.structs.replace(config.policy, source=source),
        gate=Path(gate).expanduser().absolute() if gate else config.gate,
    )


def _anchored(source: str | None, folder: Path) -> str | None:
    """A policy is a path, `path:Class`, or a name that is no path at all."""
    if source is None:
        return None
    path = folder / Path(source).expanduser()
    file = Path(str(path).rpartition(":")[0])
    return str(path) if path.exists() or (file.suffix == ".py" and file.exists()) else source


def _keys() -> set[str]:
    return {key for section in Section.__subclasses__() for key in section.__struct_fields__}


def _suggestion(message: str) -> str:
    if choice := re.search(r"Invalid enum value .*\.(\w+)`", message):
        hints = (get_type_hints(section).get(choice[1]) for section in Section.__subclasses__())
        return "".join({f" It is one of {', '.join(get_args(hint))}." for hint in hints if get_origin(hint) is Literal})
    typo = re.search(r"unknown field `(.*?)`", message)
    close = difflib.get_close_matches(typo[1], _keys() - {typo[1]}, 1) if typo else []
    return f" Did you mean `{close[0]}`?" if close else ""
