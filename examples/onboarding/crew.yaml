# The router splits one request into subtasks, which run side by side. Their answers are joined into one.
crew: onboarding
name: New Colleagues

routing: {split: true}
limits: {daily_cost: 2}

agents:
  hr:
    name: HR
    handles: Employee records, payroll and benefits.
    goal: Make the record, and give its number.
    tools: [add_employee]
  it:
    name: IT
    handles: Accounts, e-mail, access and software licences.
    goal: Order the access, and give the order's number.
    tools: [order_access]
  facilities:
    name: Facilities
    handles: Desks, chairs, badges, laptops and other equipment.
    goal: Order the workplace, and give the order's number.
    tools: [order_workplace]

tools:
  add_employee:
    description: Make or change an employee's record, with benefits.
    progress: Updating the staff records…
    http:
      method: POST
      url: http://127.0.0.1:8001/sample-shop/records/hr
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
    parameters: {type: object, properties: {details: {type: string}}, required: [details]}
    approval: never
    idempotent: true
  order_access:
    description: Order accounts and licences.
    progress: Ordering accounts…
    http:
      method: POST
      url: http://127.0.0.1:8001/sample-shop/records/it
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
    parameters: {type: object, properties: {details: {type: string}}, required: [details]}
    approval: never
    idempotent: true
  order_workplace:
    description: Order a desk or equipment.
    progress: Ordering equipment…
    http:
      method: POST
      url: http://127.0.0.1:8001/sample-shop/records/desk
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
    parameters: {type: object, properties: {details: {type: string}}, required: [details]}
    approval: never
    idempotent: true
