# A pretrained language model with a LoRA adapter, for data=corpus. It needs the extra `lm`.
_target_: bistable.plugins.language.causal_lm.CausalLM
name: ???  # on the Hugging Face Hub, such as distilbert/distilgpt2, or a folder; an adapter is trained further
lora_rank: null  # of a new adapter, which alone is trained; null is 4
lora_alpha: null  # a new adapter is scaled by this over the rank; null is 8
lora_targets: null  # the layers to adapt, such as [q_proj,v_proj]; null is peft's choice, or else all linear ones
