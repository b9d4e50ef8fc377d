# The commonest question is answered from a template, with no model call.
crew: helpdesk
name: Helpdesk
fallback: helper

routing:
  rules:
    - {contains: [which plan], to: my_plan}

lookups:
  my_plan:
    handles: Which plan is the customer on?
    tool: get_account
    answer: You are on the {plan} plan.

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
