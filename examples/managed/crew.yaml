# A manager assigns each stage and checks its result. An observer reviews every turn before it takes effect, and may
# stop the card for a person.
crew: managed
name: Incident Desk

routing:
  rules:
    - {when: "true", to: incident}

limits: {daily_cost: 2}

agents:
  lead:
    name: Incident Lead
    handles: Assigning work and checking it.
    approachable: false
  analyst:
    handles: Finding which part of the service is at fault.
    tools: [get_status]
  writer:
    handles: Writing updates for customers.
  compliance:
    handles: Watching for promises that need a person's authority.
    perspective: I stop anyone who is about to offer a customer money or credit, and let everything else pass.
    observer: true
    live_monitoring: true
    approachable: false

workflows:
  incident:
    handles: Look into an incident and tell customers about it.
    process: hierarchical
    manager: lead
    stages:
      investigate: {task: Find which part of the service is at fault.}
      update: {task: Write an update for customers., expected_output: What is wrong and what happens next.}

tools:
  get_status:
    description: Whether each part of the service is working now.
    http: {url: "http://127.0.0.1:8001/sample-shop/status"}
