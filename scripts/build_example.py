"""Write the made-up tables in examples/. Every eighth training row gets a wrong label."""

from pathlib import Path

import numpy as np
import pandas as pd

# Leaf length and width in cm, height in m, and how often the bark is smooth.
SPECIES = {
    "alder": (7.5, 6.0, 18, 0.2),
    "birch": (5.0, 3.8, 17, 0.9),
    "beech": (8.0, 4.6, 29, 0.9),
    "willow": (9.5, 1.9, 15, 0.1),
}


def trees(count: int, first_tag: int, rng: np.random.Generator) -> pd.DataFrame:
    species = rng.choice(list(SPECIES), count)
    typical = np.array([SPECIES[name] for name in species])
    sizes = (typical[:, :3] * rng.lognormal(0, 0.13, (count, 3))).round(1)
    table = pd.DataFrame(sizes, columns=["leaf_length_cm", "leaf_width_cm", "height_m"])
    table.insert(0, "tag", [f"{first_tag + i:04}" for i in range(count)])
    bark = np.where(rng.random(count) < typical[:, 3], "smooth", "rough")
    return table.assign(bark=bark, species=species)


def main() -> None:
    rng, folder = np.random.default_rng(0), Path(__file__).parents[1] / "examples"
    train = trees(600, 1, rng)
    for row in range(7, len(train), 8):
        train.loc[row, "species"] = rng.choice([s for s in SPECIES if s != train["species"][row]])
    train.to_csv(folder / "train.csv", index=False)
    trees(160, 601, rng).to_csv(folder / "trusted.csv", index=False)


if __name__ == "__main__":
    main()
