# The agent can look at the customer's account, and still can't change anything.
crew: helpdesk
name: Helpdesk
fallback: helper

agents:
  helper:
    handles: Any question from a customer.
    backstory: Answer from the help centre and the account. When that is not enough, escalate.
    knowledge: [help]
    tools: [get_account]

knowledge:
  help: {files: [help.md]}

tools:
  get_account:
    description: The customer's plan, card and recent invoices.
    http: {url: "http://127.0.0.1:8001/sample-shop/accounts/{account}"}
    bind: {account: user.accountId}
