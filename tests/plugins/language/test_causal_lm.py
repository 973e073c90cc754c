"""Hugging Face models with LoRA, against peft itself."""

import json
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.func import functional_call

from bistable import InputError, load_model, load_run
from bistable.plugins.language.causal_lm import CausalLM
from bistable.plugins.language.corpus.tokenizers import load_tokenizer
from tests.support import ROOT, mentions, summary_of

pytestmark = pytest.mark.slow  # transformers takes seconds to import

TEXT = ROOT / "examples/text"
CORPUS = [
    *("problem=source_weights", "data=corpus", "model=causal_lm", "logger=none", "data.root=cache"),
    *(f"data.train={TEXT}/sources", f"data.val={TEXT}/target.txt", f"data.test={TEXT}/test.txt"),
    *("data.window=8", "data.n_train=40", "data.n_val=10", "data.n_test=10", "hydra.run.dir=run"),
]
SMALL = [*CORPUS, "model.name=base", "data.tokenizer=null", "K=2", "T=2", "repeats=2"]


def save_base(seed=0):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(seed)
    shape = {"vocab_size": 256, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = GPT2Config(**shape, bos_token_id=0, eos_token_id=0, initializer_range=0.2)
    GPT2LMHeadModel(config).save_pretrained("base")


def assert_peft_loads_the_trained_adapter():
    from peft import AutoPeftModelForCausalLM

    ids = torch.arange(16).view(2, 8)
    theirs = AutoPeftModelForCausalLM.from_pretrained(Path("run/adapter").resolve()).eval()
    ours = load_model("run")(ids)
    torch.testing.assert_close(theirs(ids).logits, ours, rtol=1e-4, atol=1e-4)
    with theirs.disable_adapter():
        assert (theirs(ids).logits - ours).abs().max() > 1e-2


@pytest.mark.parametrize("options", ["folds=2", "hypergradient=unrolled", "solver=pbgd"])
def test_the_adapter_is_the_trained_one(bistable, options):
    save_base()
    bistable(*SMALL, *options.split(), "eval_every=2")
    assert summary_of("run")["status"] == "finished"
    assert_peft_loads_the_trained_adapter()


def test_the_control_shares_the_dropout_of_its_original(bistable):
    save_base()
    bistable(*SMALL, "outer.lr=0")
    results = summary_of("run")["results"]
    assert results["gain"]["mean"] == 0 and results["test_loss"]["interval"] > 0


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_base_in_bfloat16_has_the_derivatives_of_its_weights_in_float64(tmp_path, family):
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = {"vocab_size": 300, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape |= {"bos_token_id": 0, "eos_token_id": 0, "intermediate_size": 48}
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **shape))
    base.bfloat16().save_pretrained(tmp_path)  # as most published models are
    ids, results, held, saved = torch.arange(4).view(1, 4), [], [], []
    for base_dtype in (None, "bfloat16"):
        model = CausalLM(str(tmp_path), base_dtype=base_dtype).double().eval()
        torch.manual_seed(0)
        point = {n: torch.randn_like(v).requires_grad_() for n, v in model.named_parameters()}
        sizes = [0]
        with saved_tensors_hooks(lambda v, to=sizes: to.append(v.numel()) or v, lambda v: v):
            loss = functional_call(model, point, ids).logsumexp(2).sum()
            slope = torch.autograd.grad(loss, [*point.values()], create_graph=True)
        curvature = torch.autograd.grad(sum(v.square().sum() for v in slope), [*point.values()])
        with forward_ad.dual_level():
            duals = {name: forward_ad.make_dual(v, v.detach().cos()) for name, v in point.items()}
            tangent = forward_ad.unpack_dual(functional_call(model, duals, ids)).tangent
        results.append((loss, slope, curvature, tangent))
        held.append(sum(v.nbytes for v in model._base.model.parameters() if not v.requires_grad))
        saved.append(max(sizes))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)
    assert held[1] < 0.27 * held[0]
    assert saved[1] < 48 * 64 <= saved[0]  # no graph keeps a cast copy of a weight


@pytest.mark.parametrize("options", ["folds=2", "trainer.precision=bf16-mixed"])
def test_a_base_in_bfloat16_trains_like_one_in_float32(bistable, options):
    save_base()
    for folder, base_dtype in {"run": "null", "half": "bfloat16"}.items():
        bistable(*SMALL, options, f"model.base_dtype={base_dtype}", f"hydra.run.dir={folder}")
    change = (load_run("half") - load_run("run"))["val_loss"].abs()
    assert 0 < change.max() < 0.02
    ids = torch.arange(16).view(2, 8)
    torch.testing.assert_close(load_model("half")(ids), load_model("run")(ids), rtol=0, atol=0.1)


def test_a_run_does_not_continue_on_other_weights(bistable):
    save_base()
    sweep = ["-m", *(word for word in SMALL if not word.startswith(("K=", "hydra.run")))]
    bistable(*sweep, "K=1,2", "hydra.sweep.dir=out")
    save_base(seed=1)
    said = bistable(*sweep, "K=1,3", "hydra.sweep.dir=out", fails=True).err
    assert mentions(said, "weights", "adapter")


def test_other_weights_under_the_same_name_are_refused(bistable):
    save_base()
    bistable(*SMALL)
    save_base(seed=1)
    with pytest.raises(InputError, match=r"weights.*adapter"):
        load_model("run")(torch.zeros(1, 8, dtype=torch.int64))


@pytest.mark.parametrize("options", [{}, {"use_dora": True}, {"modules_to_save": ["ln_f"]}])
def test_an_adapter_is_trained_further_from_its_weights(bistable, options):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    save_base()
    base = AutoModelForCausalLM.from_pretrained(Path("base").resolve())
    config = LoraConfig(task_type="CAUSAL_LM", r=3, fan_in_fan_out=True, **options)
    tuned, ids = get_peft_model(base, config).eval(), torch.arange(16).view(2, 8)
    for value in tuned.parameters():
        if value.requires_grad:
            value.data += 0.2 * torch.randn_like(value)
    tuned.save_pretrained("tuned")
    torch.testing.assert_close(CausalLM("tuned").eval()(ids), tuned(ids).logits)
    with pytest.raises(InputError, match=r"Remove model\.lora_rank"):
        CausalLM("tuned", lora_rank=8)
    bistable(*(word.replace("=base", "=tuned") for word in SMALL))
    assert (load_model("run")(ids) - tuned(ids).logits).abs().max() > 1e-3
    assert_peft_loads_the_trained_adapter()


def test_all_linear_layers_are_adapted_where_peft_knows_no_targets(tmp_path, monkeypatch):
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as known
    from transformers import AutoModelForCausalLM, SmolLM3Config

    monkeypatch.delitem(known, "smollm3", raising=False)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 9}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = SmolLM3Config(**shape, **heads, pad_token_id=0, bos_token_id=0, eos_token_id=0)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    model = CausalLM(str(tmp_path))
    assert len(model.adapter) == 2 * 7  # four layers of attention, and three of the perceptron
    assert not model._base.model.use_kernels
    with pytest.raises(InputError, match=r"no layer 'vproj'.*'v_proj'"):
        CausalLM(str(tmp_path), lora_targets=["q_proj", "vproj"])


def test_a_masked_model_is_refused(bistable):
    from transformers import BertConfig, BertForMaskedLM

    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    BertForMaskedLM(BertConfig(vocab_size=256, **shape, num_attention_heads=2)).save_pretrained(
        "base"
    )
    assert "not causal" in bistable(*SMALL, fails=True).err


def test_code_that_comes_with_a_model_is_not_run(bistable):
    save_base()
    Path("base/own.py").write_text(f"open({str(Path('ran').resolve())!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    Path("base/config.json").write_text(json.dumps({"model_type": "own", "auto_map": own}))
    assert "is never run" in " ".join(bistable(*SMALL, fails=True).err.split())
    assert not Path("ran").exists()


def test_ten_replicas_of_distilgpt2_learn_and_make_a_small_checkpoint(bistable):
    given = ["model.name=distilbert/distilgpt2", "repeats=5", "K=1", "T=2", "inner.batch_size=4"]
    bistable(*CORPUS, *given, "outer.batch_size=2", "data.n_train=12")
    assert summary_of("run")["replicas"] == 10
    assert Path("run/checkpoints/last.ckpt").stat().st_size < 30e6
    losses = load_run("run").pivot_table("train_loss", "k", "repeat")
    assert (losses.loc[1] < losses.loc[0]).all()
    assert summary_of("run")["hypergradient"] == "forward"
    assert load_tokenizer("run/adapter").eos_token_id == 50256
    assert Path("run/adapter/tokenizer.json").exists()
    assert_peft_loads_the_trained_adapter()
