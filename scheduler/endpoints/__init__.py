"""What cpushare serves over HTTP."""
