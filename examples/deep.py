"""A DataModule and a convolutional network, as you might have them already.

docs/deep-networks.md reweights their samples. The images are the digits that come with bistable,
so that nothing has to be downloaded.
"""

import torch
from pytorch_lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import bistable


class Images(Dataset):
    def __init__(self, images, labels, transform):
        self.images, self.labels, self.transform = images, labels, transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(self.images[index]), self.labels[index]


class Digits(LightningDataModule):
    """1000 training digits, of which half have a random label, and 200 and 1000 with right ones."""

    def setup(self, stage):
        digits = bistable.mnist10k()
        images, labels = torch.tensor(digits.inputs) / 255, torch.tensor(digits.targets)
        labels[:500] = torch.randint(10, (500,), generator=torch.Generator().manual_seed(0))
        self.train = Images(images[:1000], labels[:1000], v2.RandomCrop(28, padding=1))
        self.val = Images(images[1000:1200], labels[1000:1200], v2.Identity())
        self.test = Images(images[1200:2200], labels[1200:2200], v2.Identity())

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=32, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, batch_size=256)

    def test_dataloader(self):
        return DataLoader(self.test, batch_size=256)


class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(
            nn.Conv2d(1, 16, 5, stride=2, padding=2),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 7 * 7, num_classes),
        )
