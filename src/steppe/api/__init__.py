"""Nomad's HTTP API. `app` receives a request, `table` lists the routes, `routes` handles them."""
