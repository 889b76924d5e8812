"""Policies as ONNX or `torch.export` files, which run without raenv.

`graph` turns a Stable-Baselines3 policy into one torch module, `description` names its inputs and
outputs, `formats` writes and reads both, and `exported_policy` evaluates such a file.
"""
