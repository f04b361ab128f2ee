"""Train a network through a batch of regressions.

Each task is a sine wave of its own amplitude and phase, seen at ten noisy points. A network turns
x into two features, `fr.ols` fits every task on them, and the error on held-out points trains the
network. It can only do well by learning the sine and the cosine, or an equivalent pair.

    python examples/learn_features.py
"""

import jax
import jax.numpy as jnp

import fastreg as fr

TASKS, SEEN, HELD_OUT, HIDDEN, NOISE = 256, 10, 10, 32, 0.05


def draw_tasks(key):
    x_key, wave_key, noise_key = jax.random.split(key, 3)
    x = jax.random.uniform(x_key, (TASKS, SEEN + HELD_OUT), minval=-4, maxval=4)
    amplitude, phase = jax.random.uniform(wave_key, (2, TASKS, 1))
    y = (0.5 + amplitude) * jnp.sin(x + 2 * jnp.pi * phase)
    return x, y + NOISE * jax.random.normal(noise_key, x.shape)


def new_network(key):
    scale, shift, *mix = jax.random.normal(key, (4, HIDDEN))
    return {"scale": scale, "shift": 2 * shift, "mix": jnp.stack(mix, axis=-1) / HIDDEN**0.5}


def held_out_error(network, x, y):
    features = jnp.tanh(x[..., None] * network["scale"] + network["shift"]) @ network["mix"]
    fit = fr.ols(features[:, :SEEN], y[:, :SEEN])
    return jnp.abs(fit.residuals(features[:, SEEN:], y[:, SEEN:])).mean()


@jax.jit
def train_step(network, velocity, key):
    error, gradient = jax.value_and_grad(held_out_error)(network, *draw_tasks(key))
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradient)
    return jax.tree.map(lambda w, v: w - 0.02 * v, network, velocity), velocity, error


def main(steps=300):
    """The mean absolute error on held-out points, before training and after."""
    first_key, *keys = jax.random.split(jax.random.key(0), steps + 1)
    network = new_network(first_key)
    velocity, errors = jax.tree.map(jnp.zeros_like, network), []
    for step, key in enumerate(keys):
        network, velocity, error = train_step(network, velocity, key)
        errors.append(float(error))
        if step % 50 == 0 or step == steps - 1:
            print(f"step {step:3}: held-out error {error:.3f}")
    return errors[0], errors[-1]


if __name__ == "__main__":
    main()
