"""A GAN on points of a ring in PyTorch, from seeded weights, discriminator first."""

import argparse

import data
import torch
from torch import nn
from torch.utils.data import DataLoader


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    args = parser.parse_args()

    generator = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))
    discriminator = nn.Sequential(nn.Linear(2, 12), nn.LeakyReLU(0.2), nn.Linear(12, 1))
    seeded = {"g1": generator[0], "g2": generator[2]}
    seeded |= {"d1": discriminator[0], "d2": discriminator[2]}
    for name, layer in seeded.items():
        kernel = data.weight(name, layer.in_features, layer.out_features, scale=0.4)
        bias = data.weight(f"{name} bias", layer.out_features)
        layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(bias)})
    opt_g = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
    opt_d = torch.optim.Adam(discriminator.parameters(), lr=4e-3, betas=(0.5, 0.999))
    bce = nn.BCEWithLogitsLoss()
    rng = torch.Generator().manual_seed(0)
    ones, zeros = torch.ones(32, 1), torch.zeros(32, 1)

    loader = DataLoader(torch.from_numpy(data.ring(32 * args.steps)), batch_size=32)
    for step, real in enumerate(loader, 1):
        fake = generator(torch.randn(32, 4, generator=rng))
        loss_d = bce(discriminator(real), ones) + bce(discriminator(fake.detach()), zeros)
        opt_d.zero_grad()
        loss_d.backward()
        opt_d.step()

        loss_g = bce(discriminator(fake), ones)
        opt_g.zero_grad()
        loss_g.backward()
        opt_g.step()
        print(f"step {step} loss_d {loss_d.item():.6f} loss_g {loss_g.item():.6f}")


if __name__ == "__main__":
    main()
