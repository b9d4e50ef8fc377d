# What the manual's snippets may take for granted. Each is laid over this crew, and the whole must be valid.
crew: support
model: openai/gpt-6-luna
agents:
  general: {handles: Anything else.}
  billing: {handles: Invoices and refunds.}
  technical: {handles: Bugs and errors.}
  researcher: {handles: Research.}
  lead: {handles: Leading the others.}
  advocate: {handles: Arguing for.}
  critic: {handles: Arguing against.}
  chair: {handles: Summing up.}
tools:
  get_account:
    description: The caller's plan, seats and invoices.
    http: {url: "https://shop.example/accounts/{account}"}
    bind: {account: user.accountId}
  issue_refund:
    description: Refund part or all of one invoice.
    http: {method: POST, url: "https://shop.example/refunds"}
    parameters: {type: object, properties: {invoice: {type: string}, amount: {type: number}}}
