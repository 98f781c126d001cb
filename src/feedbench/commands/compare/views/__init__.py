"""The tables, charts and sentences that a comparison's page is made of."""
