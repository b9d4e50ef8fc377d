# One agent that is trusted with money. Simple questions never reach it, every tool is tied to the customer's own
# account, and a person approves any refund above $50.
crew: assistant
name: Account Assistant
fallback: assistant
inputs: {product: Acme Projects}

routing:
  rules:
    - {contains: [which plan, what plan, how many seats], to: my_plan}

limits: {max_tokens: 60000, daily_cost: 2}
scrub: {fields: [billing_email]}

lookups:
  my_plan:
    name: Plan lookup
    handles: Which plan am I on?
    tool: get_account
    answer: You are on the {plan} plan, with {seats} of its {seat_limit} seats.

agents:
  assistant:
    name: Assistant
    handles: Adding or removing seats, refunds, charges and invoices, and features that are not working.
    role: In-app assistant of {product}
    goal: Resolve the request, or leave a ticket that a colleague can act on.
    backstory: You read the account before you change it. Seats past the plan's limit need a ticket for sales.
    done_when: The customer knows what was changed, or has a ticket's number.
    tools: [get_account, change_seats, issue_refund, create_ticket]
    knowledge: [help]
    max_iter: 12
    max_calls_per_tool: 3
    max_execution_time: 2m
    guardrails:
      - {not_matches: '(\d[ -]?){15}\d', feedback: Never repeat a card number.}
      - {judge: The answer claims no change that a tool's result does not confirm.}

knowledge:
  help: {files: [../help-centre.md]}

tools:
  get_account:
    description: The customer's plan, seats, card and recent invoices.
    progress: Checking your account…
    http:
      url: http://127.0.0.1:8001/sample-shop/accounts/{account}
      headers: &signed {Authorization: "Bearer ${SHOP_TOKEN}"}
    bind: {account: user.accountId}
    fields: [plan, seats, seat_limit, card, billing_email, invoices]
  change_seats:
    description: Set the number of seats. The shop refuses more than the plan allows.
    progress: Changing your seats…
    http: {method: PUT, url: "http://127.0.0.1:8001/sample-shop/accounts/{account}/seats", headers: *signed}
    parameters:
      type: object
      properties: {seats: {type: integer, minimum: 1}}
      required: [seats]
    bind: {account: user.accountId}
    approval: never
    idempotent: true
  issue_refund:
    description: Refund part or all of one paid invoice, in US dollars.
    progress: Arranging your refund…
    http: {method: POST, url: "http://127.0.0.1:8001/sample-shop/accounts/{account}/refunds", headers: *signed}
    parameters:
      type: object
      properties:
        invoice: {type: string}
        amount: {type: number, exclusiveMinimum: 0, maximum: 500}
        reason: {type: string}
      required: [invoice, amount, reason]
    bind: {account: user.accountId}
    approval: amount > 50
    idempotent: true
  create_ticket:
    description: Leave a ticket for the support team.
    progress: Opening a ticket…
    http: {method: POST, url: "http://127.0.0.1:8001/sample-shop/records/ticket", headers: *signed}
    parameters:
      type: object
      properties: {title: {type: string, maxLength: 300}}
      required: [title]
    approval: never
    idempotent: true
