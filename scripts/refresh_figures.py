"""Run the experiments that the docs show, and copy their figures to docs/figures.

python scripts/refresh_figures.py [EXPERIMENT ...]

The sweeps go to outputs/docs, where a second call continues them. Delete that folder after a
change to the code. Their terminal output has the numbers that the docs quote.
"""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
EXTRA = {
    "clean": "data=mnist data.n_train=5000 data.n_val=5000 data.n_test=10000",  # the full MNIST
}
# What a report draws beside the experiment's own figure.
BESIDE = ("learned", "overfitting", "figure2_authors")


def main() -> None:
    command = Path(sys.executable).with_name("bistable")
    experiments = {path.stem for path in (ROOT / "conf/experiment").iterdir()}
    shown = {path.stem for path in (ROOT / "docs/figures").iterdir()}
    for name in sys.argv[1:] or sorted(experiments & shown):
        overrides = [f"experiment={name}", *EXTRA.get(name, "").split()]
        places = [f"hydra.{kind}.dir=outputs/docs/{name}" for kind in ("run", "sweep")]
        sound = name != "step_sizes"  # its grid reaches steps at which jobs diverge
        subprocess.run([command, *overrides, *places], cwd=ROOT, check=sound)
        pictures = (p for p in (ROOT / "outputs/docs" / name).glob("*.png") if p.stem not in BESIDE)
        figure = max(pictures, key=lambda path: path.stat().st_mtime)
        shutil.copyfile(figure, ROOT / "docs/figures" / f"{name}.png")
        for further in figure.parent.glob(f"{name}_*.png"):  # such as figure2_authors.png
            shutil.copy(further, ROOT / "docs/figures")


if __name__ == "__main__":
    main()
