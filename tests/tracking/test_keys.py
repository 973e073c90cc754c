import re
from itertools import product

import pytest

from bistable.measurements.metrics import METRICS
from bistable.tracking.dashboard import Dashboard
from bistable.tracking.keys import RESERVED, keys_of


def test_any_names_get_valid_keys_that_differ_in_more_than_case():
    names = ["".join(letters) for n in range(4) for letters in product("kKTt_ .é5+中/", repeat=n)]
    keys = keys_of(names)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", key) for key in keys.values())
    assert len({key.lower() for key in (*keys.values(), *RESERVED)}) == len(names) + len(RESERVED)
    assert keys == keys_of(sorted(names))


@pytest.mark.parametrize(
    "name, key",
    [
        ("share_Web", "share_Web"),
        ("share_Common Crawl", "share_Common_Crawl"),
        ("share_français.txt", "share_francais_txt"),
        ("5-fold", "metric_5_fold"),
        ("samples", "samples_"),
        ("kt", "kt_"),
    ],
)
def test_a_key_stays_close_to_its_name(name, key):
    assert keys_of([name, *METRICS]) == {name: key} | {each: each for each in METRICS}


@pytest.mark.parametrize("names", [("share_C++", "share_C#"), ("share_中文", "share_日本")])
def test_two_jobs_do_not_give_one_key_to_different_sources(names):
    assert len({keys_of([name])[name] for name in names}) == 2


def panels(*columns):
    definitions = Dashboard(["k", "repeat", *columns, "diverged"], {}).definitions()
    return {key for key, options in definitions.items() if not options.get("hidden")}


def test_all_of_the_packages_metrics_together_get_eight_panels():
    shown = panels(*METRICS, "val_perplexity") - {"weights/right", "weights/wrong"}
    assert len(shown) == 8 and all(key.startswith("Main/") for key in shown)
