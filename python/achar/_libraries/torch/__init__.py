"""Everything about torch. Outside `integrations`, no other package imports it."""
