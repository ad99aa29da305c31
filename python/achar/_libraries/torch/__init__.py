"""Support for torch. Outside `integrations`, no other package imports torch."""
