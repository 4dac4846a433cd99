"""TensorFlow in graph mode, with oneDNN, a prepared session call and its fused batch norm."""

from collections.abc import Callable
from types import SimpleNamespace

import tensorflow as tf

from benchmarks.engines.engine import EPSILON, LEARNING_RATE, Array, Engine, Step
from benchmarks.models import Model

v1 = tf.compat.v1


class TensorFlow(Engine):
    version, nn = f"TensorFlow {tf.__version__}", tf.nn
    xp = SimpleNamespace(
        mean=tf.reduce_mean,
        reshape=tf.reshape,
        sin=tf.sin,
        sqrt=tf.sqrt,
        sum=tf.reduce_sum,
        tanh=tf.tanh,
        transpose=tf.transpose,
    )

    def training_step(self, model: Model) -> Step:
        v1.disable_eager_execution()
        variables = [v1.Variable(array) for array in model.parameters]
        inputs = [v1.placeholder(array.dtype, array.shape) for array in model.batch]
        loss = model.loss(self, variables, *inputs)
        values = [
            w - LEARNING_RATE * dw for w, dw in zip(variables, v1.gradients(loss, variables), strict=True)
        ]
        # No variable may change while the loss or a gradient can still read it.
        with tf.control_dependencies([loss, *values]):
            update = tf.group([w.assign(value) for w, value in zip(variables, values, strict=True)])
        session = v1.Session()
        session.run(v1.variables_initializer(variables))
        call, batch = session.make_callable([loss, update], inputs), model.batch
        return lambda: call(*batch)[0]

    def gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        return v1.gradients(tf.reduce_sum(function(x)), [x])[0]

    def conv(self, x: Array, filters: Array, stride: int) -> Array:
        return tf.nn.conv2d(x, filters, stride, "SAME")

    def max_pool(self, x: Array) -> Array:
        return tf.nn.max_pool2d(x, 2, 2, "VALID")

    def batch_norm(self, images: Array, scale: Array, offset: Array) -> Array:
        return v1.nn.fused_batch_norm(images, scale, offset, epsilon=EPSILON)[0]
