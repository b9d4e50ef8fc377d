# Refunds, with a person approving all but the smallest.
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
    tools: [get_account, issue_refund]

knowledge:
  help: {files: [help.md]}

tools:
  get_account:
    description: The customer's plan, card and recent invoices.
    http: {url: "http://127.0.0.1:8001/sample-shop/accounts/{account}"}
    bind: {account: user.accountId}
  issue_refund:
    description: Refund part or all of one paid invoice, in US dollars.
    http: {method: POST, url: "http://127.0.0.1:8001/sample-shop/accounts/{account}/refunds"}
    parameters:
      type: object
      properties: {invoice: {type: string}, amount: {type: number, exclusiveMinimum: 0, maximum: 500}}
      required: [invoice, amount]
    bind: {account: user.accountId}
    approval: amount > 20
