# A pretrained language model with a LoRA adapter, for data=corpus. It needs the extra `lm`.
_target_: bistable.plugins.language.causal_lm.CausalLM
# A model on the Hugging Face Hub, or a folder. If it is an adapter, that adapter is trained
# further.
name: ???  # such as distilbert/distilgpt2
base_dtype: null  # bfloat16 holds the frozen base in half the memory; null follows dtype
lora_rank: null  # the rank of a new adapter, which alone is trained; null is 4
lora_alpha: null  # a new adapter is scaled by lora_alpha / lora_rank; null is 8
# With lora_targets=null, peft chooses the layers. If it has no choice, all linear layers are
# adapted.
lora_targets: null  # the layers to adapt, such as [q_proj,v_proj]
