"""An SO-101 made of boxes, for any scene. It stands at the origin on the plane z = 0 and faces along x."""

import math

import numpy as np

from safety_gate.kinematics import FOREARM, PAN, ROLL_ZERO, SHOULDER, TIP, UPPER_ARM, WRIST
from safety_gate.layout import Floats

RANGES = {
    "shoulder_pan": (-1.91986, 1.91986),
    "shoulder_lift": (-1.74533, 1.74533),
    "elbow_flex": (-1.69, 1.69),
    "wrist_flex": (-1.65806, 1.65806),
    "wrist_roll": (-2.74385, 2.74385),
    "gripper": (-0.17453, 1.74533),
}
JOINTS = tuple(RANGES)
LOW, HIGH = np.array(list(RANGES.values())).T
TICK = math.tau / 4096  # the STS3215's encoder

STIFFNESS = 17.8  # N m/rad: an STS3215 at LeRobot's gain, which sags a degree or two at reach
SMOOTHING = 0.06  # s: with the joint's damping, the arm trails its commands by 3 to 4 frames at 30 Hz
TORQUES = (2.94, 2.94, 2.94, 2.94, 2.94, 1.47)  # N m; LeRobot halves the gripper's

# Every body's frame is the base's at the zero pose. The arm touches the scene (contype 2) but never itself.
_DEFAULTS = """
<default class="arm">
  <joint axis="0 1 0" damping="0.6" frictionloss="0.052" armature="0.028"/>
  <geom type="box" contype="2" conaffinity="0" rgba="0.92 0.92 0.9 1"/>
  <default class="servo"><geom rgba="0.1 0.1 0.1 1"/></default>
  <default class="jaw"><geom condim="4" friction="1 0.005" solref="0.008 1" solimp="0.95 0.99 0.001" priority="1"/>
  </default>
</default>"""


def _at(offset: tuple[float, float]) -> str:
    return f'pos="{offset[0]} 0 {offset[1]}"'


def _joint(name: str, axis: str = "0 1 0") -> str:
    return f'<joint name="{name}" axis="{axis}" range="{RANGES[name][0]} {RANGES[name][1]}"/>'


_BODIES = f"""
<body name="base" childclass="arm">
  <geom pos="0.021 0 0.009" size="0.043 0.055 0.009"/>
  <geom pos="0.008 0 0.045" size="0.038 0.025 0.027"/>
  <body name="shoulder" {_at(PAN)}>
    {_joint("shoulder_pan", "0 0 -1")}
    <inertial pos="0.0308 0 0.0253" mass="0.1" diaginertia="8.4e-5 8.1e-5 2.4e-5"/>
    <geom pos="0.025 0 0" size="0.023 0.023 0.038"/>
    <geom class="servo" pos="0.0304 0 0.042" size="0.0124 0.02 0.023"/>
    <body name="upper_arm" {_at(SHOULDER)}>
      {_joint("shoulder_lift")}
      <inertial pos="0.0084 0 0.0898" mass="0.103" diaginertia="1.47e-4 1.42e-4 4.1e-5"/>
      <geom pos="0 0 0.059" size="0.012 0.031 0.071"/>
      <geom class="servo" pos="0.016 0 0.1126" size="0.023 0.02 0.0124"/>
      <body name="forearm" {_at(UPPER_ARM)}>
        {_joint("elbow_flex")}
        <inertial pos="0.0981 0 0.0032" mass="0.104" diaginertia="2.9e-5 1.45e-4 1.6e-4"/>
        <geom pos="0.053 0 0" size="0.065 0.03 0.012"/>
        <geom class="servo" pos="0.1224 0 0.0052" size="0.023 0.02 0.0124"/>
        <body name="wrist" {_at(FOREARM)}>
          {_joint("wrist_flex")}
          <inertial pos="0.0386 0.0098 0" mass="0.079" diaginertia="2.5e-5 2.1e-5 3.7e-5"/>
          <geom pos="0.018 0 0" size="0.028 0.028 0.01"/>
          <geom class="servo" pos="0.043 0.012 0" size="0.018 0.023 0.0124"/>
          <body name="hand" {_at(WRIST)} euler="{ROLL_ZERO} 0 0">
            {_joint("wrist_roll", "-1 0 0")}
            <inertial pos="0.0264 0.006 0" mass="0.099" diaginertia="6.1e-5 4.6e-5 5.8e-5"/>
            <geom pos="0.019 0 -0.016" size="0.019 0.022 0.018"/>
            <geom class="servo" pos="0.0234 0 0.012" size="0.0124 0.018 0.019"/>
            <geom class="jaw" pos="0.058 0 -0.0195" size="0.022 0.011 0.007"/>
            <geom name="fixed_pad" class="jaw" pos="0.0912 0 -0.0119" size="0.0132 0.006 0.004"/>
            <site name="tip" {_at(TIP)} group="3"/>
            <!--tool-->
            <geom pos="0.032 0.046 0" size="0.003 0.028 0.016"/>
            <camera name="wrist" pos="0.045 0.055 0" xyaxes="0 0 1 0.5396 0.8419 0" fovy="60"/>
            <body name="jaw" pos="0.0234 0 0.0202">
              {_joint("gripper", "0 -1 0")}
              <inertial pos="0.03 0 -0.0016" mass="0.012" diaginertia="1.9e-6 5.3e-6 6.6e-6"/>
              <geom class="jaw" pos="0.026 0 0" size="0.034 0.011 0.006"/>
              <geom name="moving_pad" class="jaw" pos="0.07 0 -0.0065" size="0.012 0.006 0.0035" euler="0 0.26 0"/>
            </body>
          </body>
        </body>
      </body>
    </body>
  </body>
</body>"""


def model_xml(scene: str, tool: str = "") -> str:
    """MJCF for the arm among `scene`, which is MJCF sections such as <worldbody>. The arm's joints come first.

    `tool` is geoms to fix to the hand, in its frame: x runs along the roll axis, toward the tip.
    """
    servos = "".join(
        f'<position name="{joint}" joint="{joint}" kp="{STIFFNESS}" timeconst="{SMOOTHING}" '
        f'forcerange="{-torque} {torque}"/>'
        for joint, torque in zip(JOINTS, TORQUES, strict=True)
    )
    jams = "".join(f'<joint name="{joint}" joint1="{joint}" active="false" solref="0.007 1"/>' for joint in JOINTS)
    return f"""
<mujoco>
  <compiler angle="radian"/>
  <option timestep="{1 / 300}" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <statistic extent="1"/>
  <visual><quality offsamples="0" shadowsize="0"/><map znear="0.005" zfar="5"/></visual>
  <default>{_DEFAULTS}</default>
  <default><geom conaffinity="3"/></default>
  <worldbody>{_BODIES.replace("<!--tool-->", tool)}</worldbody>
  <actuator>{servos}</actuator>
  <equality>{jams}</equality>
  {scene}
</mujoco>"""


def reach(point: Floats, pitch: float) -> Floats:
    """The first four angles, elbow up, that put the roll axis at the tip's depth on `point` (3,), in metres.

    `pitch` is how far the gripper points below level. A point out of reach gives the arm stretched toward it.
    """
    x, y, z = point[0] - PAN[0], point[1], point[2] - PAN[1]
    hand = WRIST[0] + TIP[0]
    forward = math.hypot(x, y) - SHOULDER[0] - hand * math.cos(pitch)
    up = z - SHOULDER[1] + hand * math.sin(pitch)
    upper, fore = math.hypot(*UPPER_ARM), math.hypot(*FOREARM)
    bend = math.acos(max(-1, min(1, (forward**2 + up**2 - upper**2 - fore**2) / (2 * upper * fore))))
    slope = math.atan2(up, forward) + math.atan2(fore * math.sin(bend), upper + fore * math.cos(bend))
    lift = math.atan2(UPPER_ARM[1], UPPER_ARM[0]) - slope
    elbow = math.atan2(FOREARM[1], FOREARM[0]) - (slope - bend) - lift
    return np.array([-math.atan2(y, x), lift, elbow, pitch - lift - elbow])
