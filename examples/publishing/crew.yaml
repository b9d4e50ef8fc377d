# Author, reviewer, publisher. The reviewer sends a draft back until it will do, and a person gets it after three tries.
crew: publishing
name: Announcements

routing:
  rules:
    - {when: "true", to: announcement}

limits: {daily_cost: 2}

agents:
  author:
    handles: Drafting announcements.
    perspective: I write for customers who have ten seconds, so the news comes first.
  reviewer:
    handles: Checking drafts for accuracy and tone.
    perspective: I strike out any promise that we might not keep.
  publisher:
    handles: Formatting and publishing approved text.
    perspective: I change the layout and never the words.

workflows:
  announcement:
    handles: Write and publish an announcement for customers.
    stages:
      draft:
        agent: author
        task: Draft the announcement that was asked for.
        expected_output: Two or three plain sentences.
      review: {agent: reviewer, task: Check the draft's claims and tone., reviews: draft, max_rounds: 3}
      publish: {agent: publisher, task: "Publish the approved text, and report its number.", tools: [publish]}

tools:
  publish:
    description: Put a text on the news page.
    progress: Publishing…
    http:
      method: POST
      url: http://127.0.0.1:8001/sample-shop/records/post
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
    parameters: {type: object, properties: {text: {type: string}}, required: [text]}
    approval: never
    idempotent: true
