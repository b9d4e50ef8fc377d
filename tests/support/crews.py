"""The crew that most tests start from."""


def merge_settings(base, changes):
    """Return `base` with `changes` merged in recursively. A value of `None` removes the setting."""
    result = dict(base)
    for key, value in changes.items():
        are_both_dicts = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merge_settings(base[key], value) if are_both_dicts else value
    return {key: value for key, value in result.items() if value is not None}


def build_support_crew(shop_url, **changes):
    """Return the crew file with `changes`. Each agent's model has its name, and the classifier's is `router`."""
    account = {"account": "user.accountId"}
    refund = {"type": "object", "properties": {"invoice": {"type": "string"}, "amount": {"type": "number"}}}
    base = {
        "crew": "support",
        "name": "Support",
        "model": "openai/general",
        "fallback": "general",
        "routing": {"model": "openai/router", "learn": False, "overflow_after": "never"},
        "agents": {
            "billing": {
                "name": "Billing Agent",
                "handles": "Invoices and refunds.",
                "model": "openai/billing",
                "tools": ["get_account", "issue_refund"],
            },
            "technical": {"handles": "Bugs and errors.", "model": "openai/technical", "tools": ["get_account"]},
            "general": {"handles": "Anything else."},
        },
        "tools": {
            "get_account": {
                "description": "The caller's plan.",
                "progress": "Checking your account…",
                "http": {"url": f"{shop_url}/accounts/{{account}}"},
                "bind": account,
            },
            "issue_refund": {
                "description": "Refund an invoice.",
                "http": {"method": "POST", "url": f"{shop_url}/accounts/{{account}}/refunds"},
                "parameters": refund,
                "bind": account,
                "approval": "amount > 50",
            },
        },
    }
    return merge_settings(base, changes)


CUSTOMER_ATTRIBUTES = {"user": {"accountId": "A1"}}
