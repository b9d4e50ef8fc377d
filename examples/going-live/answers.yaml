# One agent, the help centre, and no tools.
crew: helpdesk
name: Helpdesk
fallback: helper

agents:
  helper:
    handles: Any question from a customer.
    backstory: Answer from the help centre. When that is not enough, escalate.
    knowledge: [help]

knowledge:
  help: {files: [help.md]}
