"""Rebuild the bundled digits from MNIST's official files.

python scripts/build_mnist10k.py [DATA_ROOT]
"""

import argparse
import hashlib
from pathlib import Path

import numpy as np

from bistable.data.datasets import mnist

COUNT = 10_000
# Of the two training files, unpacked.
OFFICIAL_MD5 = ("6bbc9ace898e44ae57da46a324031adb", "a25bea736e30d166cdddb491f175f624")


def idx_md5(array: np.ndarray) -> str:
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return hashlib.md5(header + array.tobytes(), usedforsecurity=False).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path("~/.cache/bistable"))
    images, labels = mnist.read_official(parser.parse_args().root, "MNIST")
    if (idx_md5(images), idx_md5(labels)) != OFFICIAL_MD5:
        raise SystemExit("These are not MNIST's official files. Delete them and run this again.")
    target = Path(mnist.__file__).with_name("mnist10k.npz")
    np.savez_compressed(target, images=images[:COUNT], labels=labels[:COUNT])
    print(f"Wrote {target} ({target.stat().st_size / 1e6:.1f} MB)")


if __name__ == "__main__":
    main()
