"""`lahar run`: joins the deciders to a cluster and to the web server."""
