"""Model clients behind one provider-neutral function, `call.call_model`.

To add a provider, add an entry to `names.PROVIDERS` and a module of the same name that defines `build_models`, as
`anthropic.py` does. `client.ModelClient` imports that module by name.
"""
