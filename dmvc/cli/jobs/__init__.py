"""Commands that run on a cluster without their client: submit, status and cancel."""
