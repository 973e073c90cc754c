"""Everything that lets several processes train one job together."""
