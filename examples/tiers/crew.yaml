# General, then a specialist, then a person. `hands_to` enforces the order: a specialist can only escalate.
crew: tiers
name: Tiered Support
fallback: front_desk

routing:
  rules:
    - {when: "true", to: front_desk}

limits: {daily_cost: 2}

agents:
  front_desk:
    name: Front Desk
    handles: Common questions that the help centre answers.
    goal: Answer from the help centre, and give anything about one account or a fault to a specialist.
    hands_to: [billing, technical]
    knowledge: [help]
  billing:
    name: Billing Specialist
    handles: One account's invoices and charges.
    goal: Explain the invoice. Disputes and money back are for a person.
    hands_to: []
    tools: [get_account]
  technical:
    name: Technical Specialist
    handles: Errors, bugs, crashes, and anything slow, broken or missing.
    goal: Explain a known fault. An unknown one is for a person.
    hands_to: []
    tools: [get_status]

knowledge:
  help: {files: [../help-centre.md]}

tools:
  get_account:
    description: The customer's plan and recent invoices.
    http:
      url: http://127.0.0.1:8001/sample-shop/accounts/{account}
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
    bind: {account: user.accountId}
    fields: [plan, invoices]
  get_status:
    description: Whether each part of the service is working now.
    http: {url: "http://127.0.0.1:8001/sample-shop/status"}
