"""The GAN of gan_torch.py refactored into classes, with its losses written as softplus."""

import argparse

import data
import torch
import torch.nn.functional as F
from torch import nn

CORRECT = ["default", "two-backwards", "one-batch"]
FAULTY = ["saturating-loss", "leaked-gradient", "generator-beta1"]


def linear(name, inputs, outputs):
    layer = nn.Linear(inputs, outputs)
    with torch.no_grad():
        layer.weight.copy_(torch.from_numpy(data.weight(name, inputs, outputs, scale=0.4).T))
        layer.bias.copy_(torch.from_numpy(data.weight(f"{name} bias", outputs)))
    return layer


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.point = linear("g1", 4, 16), linear("g2", 16, 2)

    def forward(self, noise):
        return self.point(F.relu(self.hidden(noise)))


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.score = linear("d1", 2, 12), linear("d2", 12, 1)

    def forward(self, points):
        return self.score(F.leaky_relu(self.hidden(points), 0.2)).squeeze(1)


def critic_backward(critic, real, fake, variant):
    if variant == "two-backwards":
        loss_real = F.softplus(-critic(real)).mean()
        loss_real.backward()
        loss_fake = F.softplus(critic(fake)).mean()
        loss_fake.backward()
        return loss_real.item() + loss_fake.item()
    if variant == "one-batch":
        on_real, on_fake = critic(torch.cat([real, fake])).chunk(2)
    else:
        on_fake, on_real = critic(fake), critic(real)
    loss = (F.softplus(-on_real) + F.softplus(on_fake)).mean()
    loss.backward()
    return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()
    variant = args.variant

    critic, generator = Critic(), Generator()
    beta1 = 0.9 if variant == "generator-beta1" else 0.5
    critic_optimizer = torch.optim.Adam(critic.parameters(), 4e-3, betas=(0.5, 0.999))
    generator_optimizer = torch.optim.Adam(generator.parameters(), 2e-3, betas=(beta1, 0.999))
    rng = torch.Generator().manual_seed(0)

    for step, real in enumerate(torch.from_numpy(data.ring(32 * args.steps)).split(32), 1):
        noise = torch.randn(32, 4, generator=rng)
        with torch.no_grad():
            fake = generator(noise)
        critic.requires_grad_(True)
        loss_d = critic_backward(critic, real, fake, variant)
        critic_optimizer.step()
        critic_optimizer.zero_grad()

        if variant != "leaked-gradient":
            critic.requires_grad_(False)
        scores = critic(generator(noise))
        losses = -F.softplus(scores) if variant == "saturating-loss" else F.softplus(-scores)
        loss_g = losses.mean()
        loss_g.backward()
        generator_optimizer.step()
        generator_optimizer.zero_grad()
        print(f"step {step} loss_d {loss_d:.6f} loss_g {loss_g.item():.6f}")


if __name__ == "__main__":
    main()
