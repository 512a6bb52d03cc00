"""Experiments: how a rate differs between arms."""
