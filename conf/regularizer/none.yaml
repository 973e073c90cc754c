# @package _global_
# The baseline of experiment=regularizers.
{}
