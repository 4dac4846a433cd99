"""A small GAN with every sort of state. `python gan.py FILE EPOCHS` loads it, trains on, and saves it."""

import sys

import numpy as np

import opweave as ow

DATA = np.sin(np.arange(50 * 16).reshape(50, 4, 4, 1) * 0.37)


def build():
    ow.seed(1)
    train = ow.train
    generator = train.Sequential(
        train.Dense(8),
        train.BatchNorm(),
        lambda x: x.reshape(-1, 2, 2, 2),
        train.Conv2DTranspose(1, 3, strides=2),
        name="generator",
    )
    critic = train.Sequential(
        train.Conv2D(3, 3, ow.nn.leaky_relu),
        train.MaxPool2D(2),
        train.Dropout(0.2),
        train.Flatten(),
        train.Dense(1),
        name="critic",
    )
    real = ow.input("real", ("batch", 4, 4, 1))
    fake = generator(ow.random.normal(size=(6, 5)), training=True)
    score, realism = critic(fake, training=True).mean(), critic(real, training=True)
    loss = score - realism.mean() + ow.mean(ow.gradients(realism, real) ** 2)
    adam = train.AdamW(train.cosine_decay(0.01, 100), clip_norm=1)
    return {
        "critic": ow.compile([real], {"loss": loss}, adam.updates(loss, critic.variables), name="critic"),
        "generator": ow.compile([], fake, train.RMSProp(momentum=0.5).updates(-score, generator.variables)),
    }


def train(functions, epochs):
    def after_epoch(*_):
        functions["generator"]()

    return ow.train.fit(
        functions["critic"], DATA, epochs=epochs, batch_size=8, progress=False, after_epoch=after_epoch
    )


if __name__ == "__main__":
    loaded = ow.load(sys.argv[1])
    train(loaded, int(sys.argv[2]))
    ow.save(loaded, sys.argv[1])
