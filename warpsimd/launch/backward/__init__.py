"""`ws.vjp`: maps a derived function over arrays, and adds up the gradients of broadcast arguments."""
