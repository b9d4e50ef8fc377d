# What the demo's sample shop holds when it first opens.
accounts:
  harbor:
    plan: Team
    seats: 8
    seat_limit: 25
    card: expired
    billing_email: billing@harbor.example
    invoices:
      - {id: "5678", for: April, amount: 96, status: unpaid, refunded: 0}
      - {id: "5601", for: March, amount: 96, status: paid, refunded: 0}
  orchard:
    plan: Business
    seats: 10
    seat_limit: 100
    card: valid
    billing_email: billing@orchard.example
    invoices:
      - {id: "6120", for: March, amount: 180, status: paid, refunded: 0}
      - {id: "6119", for: March, amount: 180, status: paid, refunded: 0}
  summit:
    plan: Enterprise
    seats: 140
    seat_limit: 1000
    card: valid
    billing_email: billing@summit.example
    invoices:
      - {id: "7342", for: April, amount: 3360, status: paid, refunded: 0}
      - {id: "7310", for: a training day, amount: 450, status: paid, refunded: 0}
  meadow:
    plan: Starter
    seats: 3
    seat_limit: 5
    card: valid
    billing_email: billing@meadow.example
    invoices:
      - {id: "8001", for: April, amount: 24, status: paid, refunded: 0}

status: {payments: working, api: working, boards: working, exports: delayed}
