"""MuJoCo MJX: a batch of four-legged robots drops to the floor and stands under PD control."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx


def robot():
    legs, motors = "", ""
    for i, (x, y) in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
        legs += f"""
        <body pos="{0.18 * x} {0.18 * y} 0">
          <joint name="hip{i}" axis="0 0 1" range="-30 30"/>
          <geom type="capsule" size=".06" fromto="0 0 0 {0.2 * x} {0.2 * y} 0"/>
          <body pos="{0.2 * x} {0.2 * y} 0">
            <joint name="knee{i}" axis="{-y} {x} 0" range="-40 40"/>
            <geom type="capsule" size=".06" fromto="0 0 0 {0.1 * x} {0.1 * y} -.4" contype="1"/>
          </body>
        </body>"""
        motors += f'<position joint="hip{i}" kp="60"/><position joint="knee{i}" kp="60"/>'
    return f"""
    <mujoco>
      <option timestep="0.004" iterations="4" ls_iterations="6"/>
      <default><joint damping="2" armature=".1"/>
        <geom contype="0" conaffinity="0" density="200"/></default>
      <worldbody>
        <geom type="plane" size="9 9 .1" conaffinity="1"/>
        <body pos="0 0 .55"><freejoint/><geom size=".2" contype="1"/>{legs}</body>
      </worldbody>
      <actuator>{motors}</actuator>
    </mujoco>"""


def prepare():
    host = mujoco.MjModel.from_xml_string(robot())
    model, start = mjx.put_model(host), mjx.make_data(host)
    targets = jnp.asarray(np.random.default_rng(0).uniform(-0.2, 0.2, (128, host.nu)), jnp.float32)

    @jax.jit
    @jax.vmap
    def rollout(target):
        def step(data, _):
            data = mjx.step(model, data)
            return data, data.qpos[2]

        data, heights = jax.lax.scan(step, start.replace(ctrl=target), length=250)
        return heights, data.qpos[7:]

    def job():
        heights, joints = rollout(targets)
        return {"height": np.asarray(heights).mean(0), "joints": np.abs(np.asarray(joints)).mean(0)}

    return job
