# @package _global_
defaults: [reweighting/mlp]
